"""The scores that a result may hold, as tables and figures need to know them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from metarl.core.text import printable


class Measure(NamedTuple):
    label: str
    fraction: bool
    steps: str  # what `--steps` counts
    seen: str  # the key that says how far an entry of the curve has adapted
    unit: str  # of that
    chance: str  # what the `random` entry scores


_BY_EPISODES = ("environment steps", "episodes_seen", "episodes", "random policy")
_BY_EXAMPLES = ("training tasks", "gradient_steps", "gradient steps", "blind guess")
MEASURES = {
    "return": Measure("return", False, *_BY_EPISODES),
    "mse": Measure("squared error", False, *_BY_EXAMPLES),
    "accuracy": Measure("accuracy", True, *_BY_EXAMPLES),
    "success": Measure("success", True, *_BY_EPISODES),
}


def measure_named(name: str) -> Measure:
    """Any name but those above is one of the user's own metrics."""
    return MEASURES.get(name) or Measure(printable(name), False, *_BY_EPISODES)


def measures_in(result: Mapping[str, Any]) -> list[str]:
    """The main one comes first."""
    main = next(name for name in MEASURES if name in result)
    return [name for name in MEASURES if name == main or result.get(name) is not None]
