"""The contract for task distributions."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, get_args

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import Space
from numpy.random import Generator

from metarl.core import actions, seeding, spaces
from metarl.core.errors import UsageError, unknown
from metarl.core.isolation import isolated
from metarl.core.options import Count, Natural, build, convert, option, option_values
from metarl.core.problem import Problem, Task

from .environment import BatchEnv
from .gym_view import GymView
from .metric_names import reductions

Split = Literal["train", "validation", "test"]


class Shape:
    """What a distribution must state, as class attributes or in `__post_init__`."""

    observation_space: Space[Any]
    action_space: Space[Any]
    horizon: int
    masked: bool = False  # optional: its environments give an `action_mask`
    metrics: Sequence[str] | Mapping[str, str] = ()  # optional: numbers to score beside the return
    name: str = ""  # optional: labels the tasks, and tells them from others that look the same
    found_as: str = ""  # the registry name or module:attribute; set by `make_tasks`


@dataclass(kw_only=True, eq=False, repr=False)
class TaskDistribution(Shape, ABC):
    """A family of tasks. Subclasses state their `Shape`, and define `draw` and `make_env`.

    Dataclass fields of a subclass are its `--tasks.OPTION`s.
    """

    seed: Natural = option(0, "fixes the pool of tasks in each split")

    paradigm: ClassVar[str] = "reinforcement learning"
    cheap: ClassVar[bool] = False  # array code that is quicker without workers
    kind: ClassVar[str] = ""  # lets specialised agents recognise their problems
    trial_episodes: ClassVar[int] = 2  # the default for agents that adapt in their memory
    sparse_rewards: ClassVar[bool | None] = None  # None leaves it to be measured
    scored_episodes: ClassVar[int | None] = None  # where a benchmark prescribes their number

    def draw(self, rng: Generator) -> Task:
        """One task, as plain data."""
        raise UsageError(f"{type(self).__name__} must define draw or draw_batch")

    @abstractmethod
    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        """An environment with one row per task, whose randomness all comes from `rng`."""

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        """Define this in place of `draw` to balance a batch, or to hold out kinds of task."""
        return [self.draw(rng) for _ in range(count)]

    def features(self, task: Task) -> Sequence[float]:
        """The task as a vector, for oracles and critics. By default, all of its numbers."""
        values = [np.ravel(value) for value in task.values() if not isinstance(value, dict)]
        return [x for value in values if value.dtype.kind in "biuf" for x in value.tolist()]

    def group(self, task: Task) -> str:
        """The task's class, for per-class scores and heads."""
        return ""

    def groups(self) -> Sequence[str]:
        """The classes of the training split."""
        return sorted({self.group(task) for task in self.sample(256)})

    def run_defaults(self) -> dict[str, Any]:
        """For a pair without a preset."""
        return {
            "steps": 5_000_000,
            "jobs": 1 if self.cheap else None,
            "validation_tasks": max(200 if self.cheap else 20, len(self.groups())),
        }

    def sample(self, count: int, split: Split = "train", seed: int = 0) -> list[Task]:
        if split not in get_args(Split):
            raise unknown("split", split, get_args(Split))
        count, seed = convert("count", count, Natural), convert("seed", seed, Natural)
        with isolated(seed, "global draws", split, self.seed):
            return self.draw_batch(count, split, seeding.stream(seed, "tasks", split, self.seed))

    def gym_env(self, task: Task) -> gymnasium.Env[Any, Any]:
        """One task as a Gymnasium environment, running the code that training runs."""
        problem = Problem(self.observation_space, self.action_space, self.horizon)
        problem = replace(problem, masked=self.masked)
        return GymView(problem, lambda rng: self.make_env([task], rng))

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """The seed is set afterwards, since a subclass with its own `__init__` may not take it."""
        tasks = build(
            cls, {key: value for key, value in options.items() if key != "seed"}, "tasks."
        )
        tasks.seed = convert("tasks.seed", options.get("seed", tasks.seed), Natural)
        return tasks

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """A copy with some options changed."""
        merged = option_values(self) | dict(options)
        if all(getattr(self, key, None) == options[key] for key in options.keys() - {"seed"}):
            changed = copy.copy(self)
            changed.seed = convert("tasks.seed", merged["seed"], Natural)
        else:
            changed = self.from_options(merged)
            changed.name, changed.found_as = self.name, self.found_as
        return changed

    def _definition(self) -> tuple[str, Any]:
        """A word for the environment, and the code that makes it."""
        return type(self).__name__, type(self)

    def _task_bytes(self) -> int:
        """Roughly what a task takes in memory, where a Python number is four times an array's."""
        return 300 + 4 * len(cloudpickle.dumps(self.sample(1)))

    def _classes_in(self, tasks: Sequence[Task]) -> set[str] | None:
        """Where what is held out is the classes that tasks are made of, and not the tasks."""
        return None

    def __repr__(self) -> str:
        options = ", ".join(f"{key}={value!r}" for key, value in option_values(self).items())
        return f"{type(self).__name__}({options})"


def problem_of(tasks: TaskDistribution) -> Problem:
    for attribute in ("observation_space", "action_space", "horizon"):
        if not hasattr(tasks, attribute):
            raise UsageError(f"{type(tasks).__name__} does not state its {attribute}")
    spaces.require_readable(tasks.observation_space)
    actions.action_parts(tasks.action_space)
    sizes = {len(tasks.features(task)) for task in tasks.sample(32)}
    return Problem(
        tasks.observation_space,
        tasks.action_space,
        convert("horizon", tasks.horizon, Count),
        feature_size=sizes.pop() if len(sizes) == 1 else 0,
        groups=tuple(tasks.groups()),
        kind=tasks.kind,
        trial_episodes=tasks.trial_episodes,
        sparse_rewards=bool(tasks.sparse_rewards),
        masked=bool(tasks.masked),
        metrics=reductions(tasks.metrics),
    )


def balanced(pool: Sequence[Any], count: int, rng: Generator) -> list[Any]:
    """`count` items from a small pool, each as often as any other, give or take one."""
    order = rng.permutation(len(pool)).tolist()
    return [pool[order[index % len(pool)]] for index in range(count)]
