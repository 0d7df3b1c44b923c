"""Separate Gymnasium environments, stepped in a loop as one `BatchEnv`."""

import copy
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space
from numpy.random import Generator

from metarl.core import actions, pulse, spaces
from metarl.core.errors import UsageError
from metarl.core.problem import Task
from metarl.core.spaces import Array, Misfit

from .environment import BatchEnv, Step

Env = gymnasium.Env[Any, Any]


class GymBatch(BatchEnv):
    refuses_masks = False  # where one that turned up would be silently ignored

    def __init__(
        self,
        tasks: Sequence[Task],
        make: Callable[[Task], Env],
        rng: Generator,
        metrics: Collection[str] = (),
        masks_in: Space[Any] | None = None,
    ) -> None:
        """`masks_in` is the action space whose order the masks follow, if there are masks."""
        self.tasks, self.rng, self.metrics, self.masks_in = tasks, rng, metrics, masks_in
        self.envs: list[Env] = []
        for row, task in enumerate(tasks):
            self.envs.append(self._call(row, make, task))
            pulse.beat()
        if len({id(env.unwrapped) for env in self.envs}) < len(tasks):
            raise UsageError(
                "make returned the same environment twice, but episodes run side by side: "
                "build a new one in each call"
            )
        self.space = self.envs[0].observation_space
        self.latest: list[Any] = [None] * len(tasks)
        self.masks: list[Any] = [None] * len(tasks)

    def reset(self) -> Any:
        for row, env in enumerate(self.envs):
            result = self._call(row, env.reset, seed=int(self.rng.integers(2**31)))
            if not (isinstance(result, tuple) and len(result) == 2):
                raise Misfit("reset must return (observation, info)", row)
            self._keep(row, result[0])
            self._keep_mask(row, result[1])
            pulse.beat()
        self.blow_ups = {
            row: counts for row, env in enumerate(self.envs) for counts in _mujoco_blow_ups(env)
        }
        return spaces.stack(self.space, self.latest)

    def step(self, action: Any, active: Array) -> Step:
        rows = len(self.envs)
        reward = np.zeros(rows)
        terminated, truncated, diverged = np.zeros((3, rows), bool)
        successes: dict[str, Array] = {}
        metrics = {name: np.full(rows, np.nan) for name in self.metrics}
        is_array = isinstance(action, np.ndarray)
        for row in active.nonzero()[0].tolist():
            own_action = action[row] if is_array else spaces.row_of(action, row)
            result = self._call(row, self.envs[row].step, own_action)
            if len(result) != 5:
                raise Misfit(
                    "step must return (observation, reward, terminated, truncated, info)", row
                )
            observation, earned, ended, cut, info = result
            self._keep(row, observation)
            reward[row] = (
                earned
                if isinstance(earned, (float, int, np.floating))
                else _number("reward", earned, row)
            )
            if ended:
                terminated[row] = _flag("terminated", ended, row)
            if cut:
                truncated[row] = _flag("truncated", cut, row)
            if info or self.masks_in is not None:
                self._keep_mask(row, info)
                self._read_scores(row, info or {}, successes, metrics)
            if row in self.blow_ups:
                diverged[row] = np.count_nonzero(self.blow_ups[row])
            pulse.beat()
        observations = spaces.stack(self.space, self.latest)
        return Step(
            observations,
            reward,
            terminated,
            truncated,
            diverged=diverged,
            metrics=metrics,
            **successes,
        )

    def action_mask(self) -> Array:
        return np.array(self.masks)

    def render(self) -> Array | None:
        env = self.envs[0]
        return np.asarray(env.render()) if env.render_mode == "rgb_array" else None

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _keep(self, row: int, observation: Any) -> None:
        # Some environments overwrite their observation in place, even one shared between them.
        is_array = isinstance(observation, np.ndarray)
        self.latest[row] = observation.copy() if is_array else copy.deepcopy(observation)

    def _keep_mask(self, row: int, info: Any) -> None:
        mask = info.get("action_mask") if info else None
        if self.masks_in is not None:
            try:
                self.masks[row] = actions.flat_mask(self.masks_in, mask)
            except Misfit as misfit:
                raise Misfit(str(misfit), row) from None
        elif mask is not None and self.refuses_masks:
            raise Misfit(
                "info has an action_mask, but had none at the first task's reset: give one there "
                "too, even if it allows everything",
                row,
            )

    def _read_scores(
        self, row: int, info: Any, successes: dict[str, Array], metrics: dict[str, Array]
    ) -> None:
        for key in ("success", "is_success"):
            if (flag := info.get(key)) is not None:
                if key not in successes:
                    successes[key] = np.zeros(len(self.envs), bool)
                successes[key][row] = _flag(f"info[{key!r}]", flag, row)
                break
        for name, values in metrics.items():
            if (value := info.get(name)) is not None:
                values[row] = _number(f"info[{name!r}]", value, row)

    def _call(self, row: int, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (Exception, SystemExit) as error:
            error.add_note(f"in the task {self.tasks[row]!r}")
            raise


def _number(name: str, value: Any, row: int) -> Any:
    number = np.asarray(value)
    if number.size != 1 or number.dtype.kind not in "biuf":
        raise Misfit(f"{name} must be one number, not {value!r}", row)
    return number.item()


def _flag(name: str, value: Any, row: int) -> bool:
    if not isinstance(value, bool | np.bool_) and _number(name, value, row) not in (0, 1):
        raise Misfit(f"{name} must be true or false, 1 or 0, not {value!r}", row)
    return bool(value)


def _mujoco_blow_ups(env: Env) -> list[Array]:
    """MuJoCo resets a broken simulation and carries on. Only these live counters show it."""
    if (mujoco := sys.modules.get("mujoco")) is None:
        return []
    kinds = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL))
    attributes = vars(env.unwrapped).values()
    return [data.warning.number[kinds] for data in attributes if isinstance(data, mujoco.MjData)]
