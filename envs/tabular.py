"""Random tabular MDPs (Duan et al. 2016)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from gymnasium.spaces import Discrete
from msgspec import Meta
from numpy.random import Generator

from metarl.core.options import Count, option
from metarl.core.spaces import Array
from metarl.tasks import BatchEnv, Split, Step, Task, TaskDistribution

Size = Annotated[int, Meta(ge=2, le=100)]


@dataclass
class TabularMdp(TaskDistribution):
    """Flat Dirichlet transitions; mean rewards from N(1, 1), paid with unit noise."""

    states: Size = option(10, "number of states; episodes start in the first")
    actions: Size = option(5, "number of actions")
    horizon: Count = option(10, "steps in an episode")

    cheap = True

    def __post_init__(self) -> None:
        self.observation_space = Discrete(self.states)
        self.action_space = Discrete(self.actions)

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        shape = (count, self.states, self.actions)
        transitions = rng.dirichlet(np.ones(self.states), shape).tolist()
        rewards = rng.normal(1, 1, shape).tolist()
        return [{"transitions": t, "rewards": r} for t, r in zip(transitions, rewards, strict=True)]

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        return TabularEnv(tasks, self.horizon, rng)

    def features(self, task: Task) -> Sequence[float]:
        return [mean for state in task["rewards"] for mean in state]


class TabularEnv(BatchEnv):
    def __init__(self, tasks: Sequence[Task], horizon: int, rng: Generator) -> None:
        self.rewards = np.array([task["rewards"] for task in tasks])  # [row, state, action]
        transitions = np.array([task["transitions"] for task in tasks])
        self.thresholds = transitions.cumsum(-1)[..., :-1]  # [row, state, action, next state]
        self.rows = np.arange(len(tasks))
        self.horizon, self.rng = horizon, rng

    def reset(self) -> Array:
        self.time = 0
        self.state: Array = np.zeros_like(self.rows)
        return self.state

    def step(self, action: Array, active: Array) -> Step:
        rows, taken = len(action), (self.rows, self.state, action)
        reward = self.rewards[taken] + self.rng.standard_normal(rows)
        self.state = (self.rng.random((rows, 1)) > self.thresholds[taken]).sum(1)
        self.time += 1
        return Step(self.state, reward, terminated=np.full(rows, self.time == self.horizon))
