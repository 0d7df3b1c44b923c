"""A `Problem` as run.json holds it, so that an agent loads without its tasks."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from metarl.core.problem import Problem
from metarl.core.spaces import Array

SPACES = ("observation_space", "action_space")


def problem_to_json(problem: Problem) -> dict[str, Any]:
    names = ["horizon", "feature_size", "groups", "kind", "trial_episodes"]
    names += ["actions_start_inside", "masked", "ignores_masks", "keeps_images"]
    spaces = {name: space_to_json(getattr(problem, name)) for name in SPACES}
    return spaces | {name: getattr(problem, name) for name in names}


def problem_from_json(stored: dict[str, Any]) -> Problem:
    spaces: dict[str, Any] = {name: space_from_json(stored[name]) for name in SPACES}
    fields: dict[str, Any] = stored | spaces | {"groups": tuple(stored["groups"])}
    return Problem(**fields)


def space_to_json(space: Space[Any]) -> dict[str, Any]:
    dtype = {"dtype": str(space.dtype)}
    if isinstance(space, Box):
        bounds = [_bound_to_json(bound) for bound in (space.low, space.high)]
        return {"box": bounds, "shape": list(space.shape)} | dtype
    if isinstance(space, Discrete):
        return {"discrete": int(space.n), "start": int(space.start)} | dtype
    if isinstance(space, MultiDiscrete):
        return {"multi_discrete": space.nvec.tolist(), "start": space.start.tolist()} | dtype
    if isinstance(space, MultiBinary):
        return {"multi_binary": np.array(space.n).tolist()}
    if isinstance(space, Dict):
        return {"dict": [[key, space_to_json(part)] for key, part in space.items()]}
    assert isinstance(space, Tuple)
    return {"tuple": [space_to_json(part) for part in space]}


def space_from_json(stored: dict[str, Any]) -> Space[Any]:
    dtype = stored.get("dtype", "int64")
    if "box" in stored:
        low, high = (_bound_from_json(bound, stored["shape"], dtype) for bound in stored["box"])
        return Box(low, high, dtype=dtype)
    if "discrete" in stored:
        return Discrete(stored["discrete"], start=stored["start"], dtype=dtype)
    if "multi_discrete" in stored:
        return MultiDiscrete(stored["multi_discrete"], dtype, start=stored["start"])
    if "multi_binary" in stored:
        return MultiBinary(stored["multi_binary"])
    if "dict" in stored:
        return Dict([(key, space_from_json(part)) for key, part in stored["dict"]])
    return Tuple(space_from_json(part) for part in stored["tuple"])


def _bound_to_json(bound: Array) -> Any:
    """As text, because JSON has no infinity. A uniform bound is stored once."""
    uniform = (bound == bound.flat[0]).all()
    return (bound.flat[0] if uniform else bound).astype(float).astype(str).tolist()


def _bound_from_json(stored: Any, shape: list[int], dtype: str) -> Array:
    bound = np.broadcast_to(np.array(stored, float), shape)
    if not np.issubdtype(dtype, np.integer):
        return bound.astype(dtype)
    # The largest integer, which stands for infinity, rounds up as a float and would overflow.
    largest = np.iinfo(dtype).max
    infinite = bound >= largest
    return np.where(infinite, np.array(largest, dtype), np.where(infinite, 0, bound).astype(dtype))
