"""Between Gymnasium's spaces and the flat float vectors that policies read and write.

Observations are flattened, with discrete parts one-hot. A discrete action is one-hot too; a
continuous one is in units where a bounded box spans [-1, 1].
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from numpy.typing import NDArray

from .errors import UsageError

Array = NDArray[Any]


class Misfit(UsageError):
    """One row of an environment's output is not what its spaces or the contract promise."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


def require_supported(observation_space: Space[Any], action_space: Space[Any]) -> None:
    layout(observation_space)
    if not isinstance(action_space, Box | Discrete):
        name = type(action_space).__name__
        raise UsageError(f"{name} actions are not supported; use Box or Discrete")
    if isinstance(action_space, Box) and not np.issubdtype(action_space.dtype, np.floating):
        raise UsageError(f"Box actions of {action_space.dtype} are not supported; use Discrete")


def layout(space: Space[Any]) -> Any:
    """All that `encode` depends on. Bounds, dtypes and the order of keys are no part of it."""
    if isinstance(space, Box):
        return "box", space.shape
    if isinstance(space, Discrete):
        return "discrete", int(space.n), int(space.start)
    if isinstance(space, MultiDiscrete):
        return "multi-discrete", space.nvec.tolist(), space.start.tolist()
    if isinstance(space, Dict):
        return {key: layout(part) for key, part in space.items()}
    if isinstance(space, Tuple):
        return [layout(part) for part in space]
    raise UsageError(
        f"{type(space).__name__} observations are not supported; "
        "use Box, Discrete, MultiDiscrete, Dict or Tuple"
    )


def same_actions(first: Space[Any], second: Space[Any]) -> bool:
    """Whether a policy's output means the same in both."""
    if layout(first) != layout(second):
        return False
    if isinstance(first, Box) and isinstance(second, Box):
        bounds = np.array([[first.low, first.high], [second.low, second.high]])
        return np.array_equal(*bounds) or np.allclose(bounds[0], bounds[1], atol=0)
    return True


def one_hot(index: Array, size: int) -> Array:
    matches: Array = np.equal.outer(index, np.arange(size))
    return matches.astype(np.float32)


def stack(space: Space[Any], observations: Sequence[Any], name: str = "observation") -> Any:
    """Single observations as a batch."""
    if space.shape is None:
        return {
            key: stack(
                part,
                [_part(each, key, name, row) for row, each in enumerate(observations)],
                f"{name}[{key!r}]",
            )
            for key, part in parts_of(space)
        }
    try:
        batch = np.array(observations)
        if batch.dtype.kind in "biuf" and _fits(batch.shape[1:], space):
            return batch
    except ValueError:  # the rows differ in shape
        pass
    rows = [_numbers(space, [each], 1, name, row) for row, each in enumerate(observations)]
    return np.concatenate(rows)


def encode(space: Space[Any], batch: Any, active: Array, name: str = "observation") -> Array:
    """Observations, batched as Gymnasium's vector environments do, as [row, observation].

    `active` is [row]. The other rows have finished, and may hold any values.
    """
    if space.shape is None:  # a Dict or a Tuple
        parts = [
            encode(part, _part(batch, key, name), active, f"{name}[{key!r}]")
            for key, part in parts_of(space)
        ]
        return np.concatenate(parts, axis=1)
    values = _numbers(space, batch, len(active), name)
    if isinstance(space, Box):
        return values
    if isinstance(space, Discrete):
        encoded = one_hot(values[:, 0] - space.start, int(space.n))
    else:
        assert isinstance(space, MultiDiscrete)
        columns = (values - space.start.ravel()).T
        encoded = np.concatenate(list(map(one_hot, columns, space.nvec.flat)), axis=1)
    if np.count_nonzero(encoded) != values.size:
        for row in np.flatnonzero(active & (encoded.sum(1) != values.shape[1])).tolist():
            raise Misfit(f"{name} is {values[row].squeeze()}, which is outside {space}", row)
    return encoded


def parts_of(space: Any) -> Any:
    return space.items() if isinstance(space, Dict) else enumerate(space)


def _part(whole: Any, key: Any, name: str, row: int | None = None) -> Any:
    try:
        return whole[key]
    except (LookupError, TypeError):
        raise Misfit(f"{name}[{key!r}] is in the space, but is missing", row) from None


def _fits(shape: tuple[int, ...], space: Space[Any]) -> bool:
    """Axes of size one may come and go, and a flat vector is what any shape is encoded as."""
    wanted = space.shape or ()
    return shape == wanted or [n for n in shape if n != 1] in (
        [n for n in wanted if n != 1],
        [np.prod(wanted)],
    )


def _numbers(space: Space[Any], batch: Any, rows: int, name: str, row: int | None = None) -> Array:
    try:
        values = np.asarray(batch)
    except ValueError:
        values = np.asarray(None)
    if values.dtype.kind not in "biuf":
        raise Misfit(f"{name} is not an array of numbers, as {space} needs", row)
    if values.shape[:1] != (rows,):
        raise Misfit(f"{name} has shape {values.shape}, but its first axis must be {rows} rows")
    if not _fits(values.shape[1:], space):
        raise Misfit(f"{name} has shape {values.shape[1:]}, but its space has {space.shape}", row)
    return values.reshape(rows, -1)


def action_decoder(space: Space[Any], start_inside: bool = True) -> Callable[[Array], Array]:
    """A function from a policy's [row, action] to a batch of actions inside the space.

    On an axis with one bound, `start_inside` moves a policy's zero to the nearest legal action.
    Otherwise all of its noise might be clipped away, and nothing could be learned.
    """
    if isinstance(space, Discrete):
        return lambda one_hot: (one_hot.argmax(axis=1) + space.start).astype(
            space.dtype, copy=False
        )
    assert isinstance(space, Box)
    # Some environments write "unbounded" as the largest float.
    bounded = (np.abs(space.low) < 1e30) & (np.abs(space.high) < 1e30)
    low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
    centre, radius = (high + low) / 2, (high - low) / 2
    if start_inside:
        centre = centre.clip(space.low, space.high)

    def decode(action: Array) -> Array:
        scaled = centre + radius * action.reshape(-1, *space.shape)
        clipped: Array = np.minimum(np.maximum(scaled, space.low), space.high)
        return clipped.astype(space.dtype, copy=False)

    return decode
