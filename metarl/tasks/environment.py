"""The contract for batched environments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from metarl.core.spaces import Array


class Step(NamedTuple):
    """What one step did to each row. The flags are boolean arrays; None means "never"."""

    observation: Any
    reward: Array
    terminated: Array | None = None  # the episode ended, and nothing more could be earned
    truncated: Array | None = None  # it was cut short before the horizon
    success: Array | None = None  # at any step makes the episode a success, as in Meta-World
    diverged: Array | None = None  # the simulation broke down, so the episode is discarded
    is_success: Array | None = None  # counts on an episode's last step, as in Stable-Baselines3
    metrics: Mapping[str, Array] | None = None  # numbers that the distribution names in `metrics`


class Places(NamedTuple):
    """Where a goal may be, so that a film can show an agent's belief about that."""

    observation: Any  # [place, ...], on standing there
    corners: Array  # [place, 4]: its left, top, right and bottom in the picture of `render`
    rewards: tuple[float, float]  # of a step in a place without the goal, and with it


class BatchEnv(ABC):
    """One episode per row, all starting together. A row keeps its task for life."""

    @abstractmethod
    def reset(self) -> Any:
        """Start a new episode in every row, and return the observations."""

    @abstractmethod
    def step(self, action: Array, active: Array) -> Step:
        """Advance the rows. Those not `active` have finished: skip them, or return anything."""

    def action_mask(self) -> Array | None:
        """[row, action] flags for what is allowed next, if the distribution is `masked`."""
        return None

    def render(self) -> Array | None:
        """The first row as an RGB image, for `metarl video`. Without one, it charts the actions."""
        return None

    def places(self) -> Places | None:
        return None

    def close(self) -> None:  # noqa: B027
        """Release whatever the rows hold."""
