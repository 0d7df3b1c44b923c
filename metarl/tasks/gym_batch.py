"""Separate Gymnasium environments, stepped in a loop as one `BatchEnv`."""

import copy
import sys
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.random import Generator

from metarl.core import pulse, spaces
from metarl.core.errors import UsageError
from metarl.core.problem import Task
from metarl.core.spaces import Array, Misfit

from .environment import BatchEnv, Step

Env = gymnasium.Env[Any, Any]


class GymBatch(BatchEnv):
    def __init__(self, tasks: Sequence[Task], make: Callable[[Task], Env], rng: Generator):
        self.tasks, self.rng = tasks, rng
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

    def reset(self) -> Any:
        for row, env in enumerate(self.envs):
            result = self._call(row, env.reset, seed=int(self.rng.integers(2**31)))
            if not (isinstance(result, tuple) and len(result) == 2):
                raise Misfit("reset must return (observation, info)", row)
            self._keep(row, result[0])
            pulse.beat()
        self.blow_ups = {
            row: counts for row, env in enumerate(self.envs) for counts in _mujoco_blow_ups(env)
        }
        return spaces.stack(self.space, self.latest)

    def step(self, action: Array, active: Array) -> Step:
        rows = len(self.envs)
        reward = np.zeros(rows)
        terminated, truncated, diverged = np.zeros((3, rows), bool)
        successes: dict[str, Array] = {}
        for row in np.flatnonzero(active).tolist():
            result = self._call(row, self.envs[row].step, action[row])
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
            for key in ("success", "is_success") if info else ():
                if (flag := info.get(key)) is not None:
                    if key not in successes:
                        successes[key] = np.zeros(rows, bool)
                    successes[key][row] = _flag(f"info[{key!r}]", flag, row)
                    break
            if row in self.blow_ups:
                diverged[row] = np.count_nonzero(self.blow_ups[row])
            pulse.beat()
        observations = spaces.stack(self.space, self.latest)
        return Step(observations, reward, terminated, truncated, diverged=diverged, **successes)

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
