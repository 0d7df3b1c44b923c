"""One row of a batched environment, seen as a Gymnasium environment."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from metarl.core import spaces
from metarl.core.problem import Problem
from metarl.core.spaces import Array

from .environment import BatchEnv


class GymView(gymnasium.Env[Any, Any]):
    def __init__(self, problem: Problem, make: Callable[[np.random.Generator], BatchEnv]) -> None:
        self._horizon, self._make = problem.horizon, make
        self.observation_space = copy.deepcopy(problem.observation_space)
        self.action_space = copy.deepcopy(problem.action_space)
        self._masked = problem.masked
        self._batch: BatchEnv | None = None
        self._steps_left = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._batch is None or seed is not None:
            self.close()
            self._batch = self._make(self.np_random)
        self._steps_left = self._horizon
        return self._only_row(self._batch.reset()), self._mask_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._batch is None or not self._steps_left:
            raise gymnasium.error.ResetNeeded("call reset() before the first step of an episode")
        step = self._batch.step(
            spaces.stack(self.action_space, [action], "action"), np.ones(1, bool)
        )
        self._steps_left -= 1
        successes = {"success": step.success, "is_success": step.is_success}
        info: dict[str, Any] = {k: float(_is_set(v)) for k, v in successes.items() if v is not None}
        info |= {name: np.ravel(value)[0].item() for name, value in (step.metrics or {}).items()}
        info |= self._mask_info()
        if _is_set(step.diverged):
            info["diverged"] = True
        truncated = not self._steps_left or _is_set(step.truncated) or _is_set(step.diverged)
        observation = self._only_row(step.observation)
        return observation, float(step.reward[0]), _is_set(step.terminated), truncated, info

    def close(self) -> None:
        if self._batch is not None:
            self._batch.close()
            self._batch = None

    def _only_row(self, batch: Any) -> Any:
        if isinstance(self.observation_space, gymnasium.spaces.Box):
            return np.array(batch[0], self.observation_space.dtype)
        return copy.deepcopy(spaces.row_of(batch, 0))

    def _mask_info(self) -> dict[str, Any]:
        if not (self._masked and self._batch):
            return {}
        return {"action_mask": np.asarray(self._batch.action_mask(), np.int8)[0]}


def _is_set(flags: Array | None) -> bool:
    return flags is not None and bool(np.ravel(flags)[0])
