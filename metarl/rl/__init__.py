"""Reinforcement learning: the agent contract, and how agents are trained and scored."""
