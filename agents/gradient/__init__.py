"""Agents that adapt by gradient steps on their weights."""

from .maml import MamlPg, MamlTrpo
from .promp import Promp

__all__ = ["MamlPg", "MamlTrpo", "Promp"]
