"""Meta-World's benchmarks. Its own classes stay the authority for reset, reward and success."""

from .benchmarks import Ml10, Ml45, Mt10, Mt50, ml1

__all__ = ["Ml10", "Ml45", "Mt10", "Mt50"]


def __getattr__(name: str) -> type:
    """`ml1_reach`, `ml1_door_open` and so on, for the registry."""
    if not name.startswith("ml1_"):
        raise AttributeError(name)
    return ml1(name.removeprefix("ml1_").replace("_", "-") + "-v3")
