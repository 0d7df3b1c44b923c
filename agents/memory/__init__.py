"""Agents that adapt in their memory."""

from .rl2 import Rl2, Rl2A2c

__all__ = ["Rl2", "Rl2A2c"]
