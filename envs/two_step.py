"""The two-step task (Wang et al. 2016), which tells model-based from model-free choice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Discrete
from numpy.random import Generator

from metarl.core.options import Count, option
from metarl.core.spaces import Array
from metarl.tasks import BatchEnv, Split, Step, Task, TaskDistribution, balanced

COMMON_TRANSITION = 0.75
START = 0  # action 0 commonly leads from here to state 1, and action 1 to state 2


@dataclass
class TwoStep(TaskDistribution):
    """A round is a choice, then a step in state 1 or 2 that pays with that state's chance."""

    rounds: Count = option(10, "rounds of two steps in an episode")

    cheap = True

    def __post_init__(self) -> None:
        self.observation_space = Discrete(3)
        self.action_space = Discrete(2)
        self.horizon = 2 * self.rounds

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        return [{"chances": list(pair)} for pair in balanced([(0.9, 0.1), (0.1, 0.9)], count, rng)]

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        return TwoStepEnv(np.array([task["chances"] for task in tasks]), self.horizon, rng)

    def features(self, task: Task) -> Sequence[float]:
        return list(task["chances"])


class TwoStepEnv(BatchEnv):
    def __init__(self, chances: Array, horizon: int, rng: Generator) -> None:
        self.chances, self.horizon, self.rng = chances, horizon, rng  # chances: [row, state - 1]

    def reset(self) -> Array:
        self.time = 0
        self.state: Array = np.full(len(self.chances), START)
        return self.state

    def step(self, action: Array, active: Array) -> Step:
        rows = len(action)
        luck = self.rng.random(rows)
        if self.time % 2 == 0:
            reward = np.zeros(rows)
            self.state = 1 + np.where(luck < COMMON_TRANSITION, action, 1 - action)
        else:
            reward = (luck < self.chances[np.arange(rows), self.state - 1]).astype(float)
            self.state = np.full(rows, START)
        self.time += 1
        return Step(self.state, reward, terminated=np.full(rows, self.time == self.horizon))
