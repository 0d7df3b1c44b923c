"""Agents to judge the others by: one policy for all tasks, and classical bandit players."""
