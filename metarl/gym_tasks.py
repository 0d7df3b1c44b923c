"""A task distribution over any Gymnasium environment."""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from numpy.random import Generator

from . import spaces
from .errors import UsageError
from .options import Count, Natural, convert
from .spaces import Array
from .tasks import BatchEnv, Step, Task, TaskDistribution

Env = gymnasium.Env[Any, Any]


class GymTasks(TaskDistribution):
    """`sample(rng)` draws a task as a dict, and `make(task)` builds its environment.

    `horizon` is needed where the environment states no time limit. `features` and `group`
    replace the `TaskDistribution` methods of those names.
    """

    def __init__(
        self,
        sample: Callable[[Generator], Task],
        make: Callable[[Task], Env],
        horizon: int | None = None,
        features: Callable[[Task], Sequence[float]] | None = None,
        group: Callable[[Task], str] | None = None,
        seed: int = 0,
    ) -> None:
        self.seed = convert("seed", seed, Natural)
        self._draw, self._make, self._features, self._group = sample, make, features, group
        with closing(make(self.sample(1)[0])) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            if horizon is None:
                horizon = _time_limit(env)
        spaces.require_supported(self.observation_space, self.action_space)
        if horizon is None:
            raise UsageError("the environment states no time limit; give GymTasks a horizon")
        self.horizon = convert("horizon", horizon, Count)

    def draw(self, rng: Generator) -> Task:
        task = self._draw(rng)
        if not isinstance(task, dict):
            raise UsageError(f"sample must return a dict, such as {{'goal': {task!r}}}")
        return task

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        return GymBatch(tasks, self._make_like_the_first, rng)

    def features(self, task: Task) -> Sequence[float]:
        return self._features(task) if self._features else super().features(task)

    def group(self, task: Task) -> str:
        return str(self._group(task)) if self._group else ""

    def _make_like_the_first(self, task: Task) -> Env:
        env = self._make(copy.deepcopy(task))
        if env.action_space != self.action_space:
            raise UsageError(f"tasks differ in actions: {env.action_space}, {self.action_space}")
        return env


def _time_limit(env: Env) -> int | None:
    if env.spec and env.spec.max_episode_steps:
        return env.spec.max_episode_steps
    # A TimeLimit wrapper around an unregistered environment has no spec to record it in.
    limited = env.has_wrapper_attr("_max_episode_steps")
    return int(env.get_wrapper_attr("_max_episode_steps")) if limited else None


class GymBatch(BatchEnv):
    """Separate Gymnasium environments, stepped in a loop."""

    def __init__(self, tasks: Sequence[Task], make: Callable[[Task], Env], rng: Generator):
        self.tasks, self.rng = tasks, rng
        self.envs = [self._call(row, make, task) for row, task in enumerate(tasks)]
        self.space = self.envs[0].observation_space
        self.latest: list[Any] = [None] * len(tasks)

    def reset(self) -> Any:
        for row, env in enumerate(self.envs):
            observation, _ = self._call(row, env.reset, seed=int(self.rng.integers(2**31)))
            self._keep(row, observation)
        return spaces.stack(self.space, self.latest)

    def step(self, action: Array, active: Array) -> Step:
        rows = len(self.envs)
        reward = np.zeros(rows)
        terminated, truncated, success = np.zeros((3, rows), bool)
        flags_success = False
        for row in np.flatnonzero(active).tolist():
            observation, earned, terminated[row], truncated[row], info = self._call(
                row, self.envs[row].step, action[row]
            )
            self._keep(row, observation)
            reward[row] = earned.item() if isinstance(earned, np.ndarray) else earned
            if (flag := info.get("success", info.get("is_success"))) is not None:
                success[row], flags_success = flag, True
        return Step(
            spaces.stack(self.space, self.latest),
            reward,
            terminated,
            truncated,
            success if flags_success else None,
        )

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
        except Exception as error:
            error.add_note(f"in the task {self.tasks[row]!r}")
            raise
