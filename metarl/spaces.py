"""Between Gymnasium's spaces and the flat float vectors that policies read and write.

Observations are flattened, with discrete parts one-hot. A discrete action is one-hot too; a
continuous one is in units where a bounded box spans [-1, 1].
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

from .errors import UsageError

Array = NDArray[Any]


def require_supported(observation_space: Space[Any], action_space: Space[Any]) -> None:
    to_json(observation_space)
    if not isinstance(action_space, Box | Discrete):
        name = type(action_space).__name__
        raise UsageError(f"{name} actions are not supported; use Box or Discrete")
    if isinstance(action_space, Box) and not np.issubdtype(action_space.dtype, np.floating):
        raise UsageError(f"Box actions of {action_space.dtype} are not supported; use Discrete")


def one_hot(index: Array, size: int) -> Array:
    matches: Array = np.equal.outer(index, np.arange(size))
    return matches.astype(np.float32)


def stack(space: Space[Any], observations: Sequence[Any]) -> Any:
    """Single observations as a batch."""
    if isinstance(space, Box):
        return np.array(observations)
    empty: Any = create_empty_array(space, len(observations))
    return concatenate(space, observations, empty)


def encode(space: Space[Any], batch: Any) -> Array:
    """Observations, batched as Gymnasium's vector environments do, as [row, observation]."""
    if isinstance(space, Box):
        return np.asarray(batch).reshape(len(batch), -1)
    if isinstance(space, Discrete):
        return one_hot(np.asarray(batch) - space.start, int(space.n))
    if isinstance(space, MultiDiscrete):
        columns = (np.asarray(batch) - space.start).reshape(len(batch), -1).T
        parts = [
            one_hot(column, count) for column, count in zip(columns, space.nvec.flat, strict=True)
        ]
    elif isinstance(space, Dict):
        parts = [encode(part, batch[key]) for key, part in space.items()]
    else:
        assert isinstance(space, Tuple)
        parts = [encode(part, batch[index]) for index, part in enumerate(space)]
    return np.concatenate(parts, axis=1)


def action_decoder(space: Space[Any]) -> Callable[[Array], Array]:
    """A function from a policy's [row, action] to a batch of actions inside the space."""
    if isinstance(space, Discrete):
        return lambda one_hot: one_hot.argmax(axis=1) + space.start
    assert isinstance(space, Box)
    # Some environments write "unbounded" as the largest float.
    bounded = (np.abs(space.low) < 1e30) & (np.abs(space.high) < 1e30)
    low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
    centre, radius = (high + low) / 2, (high - low) / 2

    def decode(action: Array) -> Array:
        scaled = centre + radius * action.reshape(-1, *space.shape)
        clipped: Array = np.minimum(np.maximum(scaled, space.low), space.high)
        return clipped.astype(space.dtype, copy=False)

    return decode


def to_json(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, Box):
        # As text, because JSON has no infinity. Uniform bounds are stored once.
        low, high = (
            (bound.flat[0] if (bound == bound.flat[0]).all() else bound).astype(float).astype(str)
            for bound in (space.low, space.high)
        )
        shape, dtype = list(space.shape), str(space.dtype)
        return {"box": [low.tolist(), high.tolist()], "shape": shape, "dtype": dtype}
    if isinstance(space, Discrete):
        return {"discrete": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        return {"multi_discrete": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, Dict):
        return {"dict": [[key, to_json(part)] for key, part in space.items()]}
    if isinstance(space, Tuple):
        return {"tuple": [to_json(part) for part in space]}
    raise UsageError(
        f"{type(space).__name__} observations are not supported; "
        "use Box, Discrete, MultiDiscrete, Dict or Tuple"
    )


def from_json(stored: dict[str, Any]) -> Space[Any]:
    if "box" in stored:
        low, high = (
            np.broadcast_to(np.array(bound, float), stored["shape"]).astype(stored["dtype"])
            for bound in stored["box"]
        )
        return Box(low, high, dtype=stored["dtype"])
    if "discrete" in stored:
        return Discrete(stored["discrete"], start=stored["start"])
    if "multi_discrete" in stored:
        return MultiDiscrete(stored["multi_discrete"], start=stored["start"])
    if "dict" in stored:
        return Dict([(key, from_json(part)) for key, part in stored["dict"]])
    return Tuple(from_json(part) for part in stored["tuple"])
