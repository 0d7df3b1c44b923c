"""A task distribution over any Gymnasium environment."""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from numpy.random import Generator

from metarl.core import spaces
from metarl.core.errors import UsageError
from metarl.core.isolation import isolated
from metarl.core.options import Count, Natural, convert
from metarl.core.problem import Task

from .distribution import TaskDistribution
from .environment import BatchEnv
from .gym_batch import Env, GymBatch


class GymTasks(TaskDistribution):
    """`sample(rng)` draws a task as a dict, and `make(task)` builds its environment.

    `horizon` is needed where the environment states no time limit. `features` and `group`
    replace the `TaskDistribution` methods of those names. `name` labels the tasks in reports, and
    tells them from others that look the same.
    """

    def __init__(
        self,
        sample: Callable[[Generator], Task],
        make: Callable[[Task], Env],
        horizon: int | None = None,
        features: Callable[[Task], Sequence[float]] | None = None,
        group: Callable[[Task], str] | None = None,
        seed: int = 0,
        name: str = "",
    ) -> None:
        self.seed, self.name = convert("seed", seed, Natural), convert("name", name, str)
        self._draw, self._make, self._features, self._group = sample, make, features, group
        self._horizon_was_given = horizon is not None
        with isolated(0, "first environment"), closing(make(self.sample(1)[0])) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self._environment_name = env.spec.id if env.spec else type(env.unwrapped).__name__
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

    def _definition(self) -> tuple[str, Any]:
        return self._environment_name, self._make

    def _make_like_the_first(self, task: Task) -> Env:
        env = self._make(copy.deepcopy(task))
        if not spaces.same_actions(env.action_space, self.action_space):
            raise UsageError(f"tasks differ in actions: {env.action_space}, {self.action_space}")
        if spaces.layout(env.observation_space) != spaces.layout(self.observation_space):
            raise UsageError(
                f"tasks differ in observations: {env.observation_space}, {self.observation_space}"
            )
        if not self._horizon_was_given and (_time_limit(env) or float("inf")) > self.horizon:
            raise UsageError(
                f"tasks differ in their time limits: {_time_limit(env)}, and {self.horizon} in the "
                "first; give GymTasks the longest as its horizon"
            )
        return env


def _time_limit(env: Env) -> int | None:
    """The shortest of its `TimeLimit` wrappers, which an unregistered one has no spec to record."""
    limits, layer = [], env
    while True:
        if limit := vars(layer).get("_max_episode_steps"):
            limits.append(int(limit))
        if layer is layer.unwrapped:
            return min(limits, default=env.spec.max_episode_steps if env.spec else None)
        layer = layer.env  # type: ignore[attr-defined]
