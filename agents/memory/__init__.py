"""Agents that adapt in their memory."""

from .rl2 import Rl2, Rl2A2c
from .rl2_sac import Rl2Sac

__all__ = ["Rl2", "Rl2A2c", "Rl2Sac"]
