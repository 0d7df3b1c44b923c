"""Agents that adapt by inferring a belief about their task."""

from .pearl import Pearl
from .varibad import Varibad

__all__ = ["Pearl", "Varibad"]
