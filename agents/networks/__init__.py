"""The parts that policies and critics are built from."""

from .memories import Gru, Lstm, Memory
from .mlp import Mlp
from .normaliser import Normaliser

__all__ = ["Gru", "Lstm", "Memory", "Mlp", "Normaliser"]
