"""A task distribution over any Gymnasium environment."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, get_args

from numpy.random import Generator

from metarl.core import actions, spaces
from metarl.core.errors import UsageError
from metarl.core.isolation import isolated
from metarl.core.options import Count, Natural, convert
from metarl.core.problem import Task

from .distribution import Split, TaskDistribution
from .environment import BatchEnv
from .gym_batch import Env, GymBatch
from .metric_names import reductions
from .splits import Source, Splits


class GymTasks(TaskDistribution):
    """`sample(rng)` draws a task as a dict, and `make(task)` builds its environment.

    `sample` may be a list, which is then cut into disjoint splits. `train`, `validation` and `test`
    give a split a list or a function of its own. `metrics` names numbers in `info` to score.

    `horizon` is needed where the environment states no time limit. `features` and `group`
    replace the `TaskDistribution` methods of those names. `name` labels the tasks in reports, and
    tells them from others that look the same.
    """

    def __init__(
        self,
        sample: Source | None = None,
        make: Callable[[Task], Env] | None = None,
        horizon: int | None = None,
        features: Callable[[Task], Sequence[float]] | None = None,
        group: Callable[[Task], str] | None = None,
        seed: int = 0,
        name: str = "",
        *,
        train: Source | None = None,
        validation: Source | None = None,
        test: Source | None = None,
        metrics: Sequence[str] | Mapping[str, str] = (),
    ) -> None:
        if not callable(make):
            raise UsageError("GymTasks needs make, a function from a task to its environment")
        self.seed, self.name = convert("seed", seed, Natural), convert("name", name, str)
        self._splits = Splits(sample, train=train, validation=validation, test=test)
        self._make, self._features, self._group = make, features, group
        self.metrics = reductions(metrics)
        first, *_ = (self.sample(1, split)[0] for split in get_args(Split))
        self._horizon_was_given = horizon is not None
        with isolated(0, "first environment"), closing(make(first)) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self._environment_name = env.spec.id if env.spec else type(env.unwrapped).__name__
            if horizon is None:
                horizon = _time_limit(env)
            spaces.require_readable(self.observation_space)
            if any(part.discrete for part in actions.action_parts(self.action_space)):
                with suppress(Exception):  # training reports it, with the task
                    self.masked = env.reset(seed=0)[1].get("action_mask") is not None
        if horizon is None:
            raise UsageError("the environment states no time limit; give GymTasks a horizon")
        self.horizon = convert("horizon", horizon, Count)

    def draw(self, rng: Generator) -> Task:
        return self.draw_batch(1, "train", rng)[0]

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        return self._splits.draw(count, split, self.seed, rng)

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        masks_in = self.action_space if self.masked else None
        batch = GymBatch(tasks, self._make_like_the_first, rng, self.metrics, masks_in)
        batch.refuses_masks = any(part.discrete for part in actions.action_parts(self.action_space))
        return batch

    def features(self, task: Task) -> Sequence[float]:
        return self._features(task) if self._features else super().features(task)

    def group(self, task: Task) -> str:
        return str(self._group(task)) if self._group else ""

    def _definition(self) -> tuple[str, Any]:
        return self._environment_name, self._make

    def _make_like_the_first(self, task: Task) -> Env:
        env = self._make(copy.deepcopy(task))
        if not actions.same_actions(env.action_space, self.action_space):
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
