"""Multi-armed bandits (Duan et al. 2016; Wang et al. 2016). One episode is all the pulls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from gymnasium.spaces import Box, Discrete
from msgspec import Meta
from numpy.random import Generator

from metarl.core.options import Count, option
from metarl.core.spaces import Array
from metarl.tasks import BatchEnv, Split, Step, Task, TaskDistribution, balanced

Arms = Annotated[int, Meta(ge=2, le=10_000)]


class Slots(BatchEnv):
    """Arms that pay their mean exactly. There is nothing to observe but the rewards."""

    def __init__(self, means: Array, pulls: int, rng: Generator) -> None:
        self.means, self.pulls, self.rng = means, pulls, rng  # means: [row, arm]
        self.rows = np.arange(len(means))
        self.nothing = np.zeros((len(means), 1), np.float32)

    def reset(self) -> Array:
        self.pulled = 0
        return self.nothing

    def step(self, action: Array, active: Array) -> Step:
        reward = self.pay(self.means[self.rows, action])
        self.pulled += 1
        return Step(self.nothing, reward, np.full(len(action), self.pulled == self.pulls))

    def pay(self, mean: Array) -> Array:
        return mean


class BernoulliSlots(Slots):
    def pay(self, mean: Array) -> Array:
        return (self.rng.random(len(mean)) < mean).astype(float)


class GaussianSlots(Slots):
    def pay(self, mean: Array) -> Array:
        return mean + self.rng.standard_normal(len(mean))


class DriftingSlots(BernoulliSlots):
    """The first arm's chance takes a Gaussian random walk, reflected at 0 and 1."""

    def __init__(self, start: Array, volatility: Array, pulls: int, rng: Generator) -> None:
        super().__init__(start, pulls, rng)
        self.start, self.volatility = start, volatility

    def reset(self) -> Array:
        self.means = self.start
        return super().reset()

    def step(self, action: Array, active: Array) -> Step:
        step = super().step(action, active)
        walked = self.means[:, 0] + self.volatility * self.rng.standard_normal(len(action))
        first = 1 - np.abs(1 - walked % 2)
        self.means = np.stack([first, 1 - first], axis=1)
        return step


class Bandit(TaskDistribution):
    cheap, kind = True, "bandit"
    slots: type[Slots] = BernoulliSlots

    def shape(self, arms: int, pulls: int) -> None:
        self.observation_space = Box(0, 1, (1,), np.float32)
        self.action_space = Discrete(arms)
        self.horizon = pulls

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        return self.slots(_means(tasks), self.horizon, rng)

    def features(self, task: Task) -> Sequence[float]:
        means: list[float] = task["means"]
        return means


def _means(tasks: Sequence[Task]) -> Array:
    return np.array([task["means"] for task in tasks])


@dataclass
class Independent(Bandit):
    """Each arm's mean is uniform on [0, 1]."""

    arms: Arms = option(5, "number of arms")
    pulls: Count = option(10, "pulls in an episode")

    def __post_init__(self) -> None:
        self.shape(self.arms, self.pulls)

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        return [{"means": means} for means in rng.random((count, self.arms)).tolist()]


class Bernoulli(Independent):
    kind = "bernoulli-bandit"


class Gaussian(Independent):
    slots = GaussianSlots


@dataclass
class Dependent(Bandit):
    """Two arms whose chances sum to one, so that each pull tells of both."""

    difficulty: Literal["uniform", "easy", "medium", "hard"] = option(
        "uniform", "the first arm's chance is uniform, or one of .1/.9, .25/.75, .4/.6"
    )
    pulls: Count = option(100, "pulls in an episode")

    kind = "bernoulli-bandit"

    def __post_init__(self) -> None:
        self.shape(2, self.pulls)

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        if self.difficulty == "uniform":
            chances = rng.random(count).tolist()
        else:
            worse = {"easy": 0.1, "medium": 0.25, "hard": 0.4}[self.difficulty]
            chances = balanced([worse, 1 - worse], count, rng)
        return [{"means": [chance, 1 - chance]} for chance in chances]


@dataclass
class Informative(Bandit):
    """Nine arms pay 1 and a target pays 5. The eleventh pays the target's number over ten."""

    slots = Slots

    def __post_init__(self) -> None:
        self.shape(arms=11, pulls=5)

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        return [
            {"means": [*(5.0 if arm == target else 1.0 for arm in range(1, 11)), target / 10]}
            for target in balanced(range(1, 11), count, rng)
        ]


@dataclass
class Restless(Bandit):
    """Two dependent arms that drift from `means`, slowly or quickly according to the task."""

    volatility: Literal["mixed", "low", "high"] = option(
        "mixed", "the walk's step is 0.02 (low), 0.1 (high), or either according to the task"
    )
    pulls: Count = option(100, "pulls in an episode")

    kind = "bernoulli-bandit"

    def __post_init__(self) -> None:
        self.shape(2, self.pulls)

    def draw(self, rng: Generator) -> Task:
        chance = rng.random()
        low = rng.random() < 0.5 if self.volatility == "mixed" else self.volatility == "low"
        return {"means": [chance, 1 - chance], "volatility": 0.02 if low else 0.1}

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        volatility = np.array([task["volatility"] for task in tasks])
        return DriftingSlots(_means(tasks), volatility, self.horizon, rng)

    def features(self, task: Task) -> Sequence[float]:
        return [*task["means"], task["volatility"]]
