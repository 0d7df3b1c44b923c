"""Which classes and goals make up each split."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from gymnasium.spaces import Box
from metaworld import env_dict
from msgspec import Meta
from numpy.random import Generator

from metarl.core.errors import UsageError, unknown
from metarl.core.options import option
from metarl.tasks import BatchEnv, Split, Task, TaskDistribution, balanced

from .batch import OBSERVATION_SIZE, SawyerBatch
from .simulator import simulator

GOALS_PER_CLASS = 50
GOAL_SIZE = 6  # the longest `rand_vec`


@functools.cache
def official_goals(classes: tuple[str, ...], seed: int) -> dict[str, list[list[float]]]:
    """The benchmark's own goals: one legacy stream through the classes, in order."""
    if seed >= 2**32:
        raise UsageError("tasks.seed is too large: Meta-World's seeds have 32 bits")
    legacy = np.random.RandomState(seed)
    # An official reset draws twice, and keeps the second.
    return {
        name: [simulator(name).draw_goal(legacy) for _ in range(2 * GOALS_PER_CLASS)][1::2]
        for name in classes
    }


@dataclass
class MetaWorld(TaskDistribution):
    goals: Literal["official", "fresh"] = option(
        "official", "train on the benchmark's 50 goals per class, or on freshly drawn ones"
    )
    horizon: Annotated[int, Meta(ge=1, le=500)] = option(
        500, "steps in an episode; only 500 is the benchmark"
    )
    hold_out: tuple[str, ...] = option((), "training classes to validate on, and not to train on")
    main: str = option("", "the one class to validate on, and so to choose the checkpoint for")

    scored_episodes = 3
    train_classes: ClassVar[tuple[str, ...]]
    test_classes: ClassVar[tuple[str, ...]]
    test_seed_offset: ClassVar[int] = 0
    shows_task: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in filter(None, (*self.hold_out, self.main)):
            if name not in self.train_classes:
                raise unknown("training class", name, self.train_classes)
        if not self.groups():
            raise UsageError("tasks.hold_out leaves no class to train on")
        size = OBSERVATION_SIZE + self.shows_task * len(self.train_classes)
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = Box(-1, 1, (4,), np.float32)

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        classes = {
            "train": self.groups(),
            "validation": self._validation_classes(),
            "test": self.test_classes,
        }[split]
        names = balanced(classes, count, rng)
        if split == "validation" or (split == "train" and self.goals == "fresh"):
            return [{"name": name, "rand_vec": simulator(name).draw_goal(rng)} for name in names]
        if split == "test":
            pools = official_goals(self.test_classes, self.seed + self.test_seed_offset)
        else:
            pools = official_goals(self.train_classes, self.seed)
        goals = {name: iter(balanced(pools[name], names.count(name), rng)) for name in classes}
        return [{"name": name, "rand_vec": list(next(goals[name]))} for name in names]

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        labels = np.array([self._one_hot(task) for task in tasks]) if self.shows_task else None
        return SawyerBatch(tasks, labels)

    def features(self, task: Task) -> Sequence[float]:
        padding = [0.0] * (GOAL_SIZE - len(task["rand_vec"]))
        return [*self._one_hot(task), *task["rand_vec"], *padding]

    def group(self, task: Task) -> str:
        return str(task["name"])

    def groups(self) -> Sequence[str]:
        return tuple(name for name in self.train_classes if name not in self.hold_out)

    def _validation_classes(self) -> Sequence[str]:
        if self.main:
            return [self.main]
        return tuple(dict.fromkeys(self.hold_out)) or self.train_classes

    def _one_hot(self, task: Task) -> list[float]:
        return [float(name == task["name"]) for name in self.train_classes]


@functools.cache
def ml1(name: str) -> type[MetaWorld]:
    settings: dict[str, Any] = dict.fromkeys(["train_classes", "test_classes"], (name,))
    return type("Ml1", (MetaWorld,), settings | {"test_seed_offset": 1, "__module__": __name__})


class Ml10(MetaWorld):
    train_classes = tuple(env_dict.ML10_ARGS_KWARGS["train"])
    test_classes = tuple(env_dict.ML10_ARGS_KWARGS["test"])


class Ml45(MetaWorld):
    train_classes = tuple(env_dict.ML45_ARGS_KWARGS["train"])
    test_classes = tuple(env_dict.ML45_ARGS_KWARGS["test"])


class Mt10(MetaWorld):
    train_classes = test_classes = tuple(env_dict.MT10_V3_ARGS_KWARGS)
    shows_task = True


class Mt50(MetaWorld):
    train_classes = test_classes = tuple(env_dict.MT50_V3_ARGS_KWARGS)
    shows_task = True
