"""Algorithms, their networks and their maths, installed as `metarl.agents`."""
