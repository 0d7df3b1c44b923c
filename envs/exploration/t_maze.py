"""The T-maze (Ni et al. 2023): a cue at one end of a corridor says which way to turn at the other.

Actions are up, right, down and left. The observation is (0, cue) on the first visit to the cue,
(0, 0) in the corridor, and (1, y) at the junction and in its arms.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.random import Generator

from metarl.core.options import Count, option
from metarl.core.spaces import Array
from metarl.tasks import BatchEnv, Split, Step, Task, TaskDistribution, balanced

from .pictures import GOAL, HINT, grid_picture
from .rooms import MOVES

SHOWN = 11  # cells of the corridor in a picture


@dataclass
class TMaze(TaskDistribution):
    length: Count = option(50, "steps from the start to the junction")
    active: bool = option(False, "the cue is one step behind the start, and must be fetched")

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(4)
    cheap, sparse_rewards, trial_episodes = True, True, 1

    def __post_init__(self) -> None:
        self.horizon = self.length + 1 + 2 * self.active

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        return [{"arm": arm} for arm in balanced([1, -1], count, rng)]

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        return Corridor(np.array([task["arm"] for task in tasks]), self)


class Corridor(BatchEnv):
    def __init__(self, arm: Array, maze: TMaze) -> None:
        self.arm, self.maze = arm, maze
        self.start = int(maze.active)  # the cue is at x = 0
        self.junction = self.start + maze.length

    def reset(self) -> Array:
        self.time, self.cue_seen = 0, np.zeros(len(self.arm), bool)
        self.x, self.y = np.full_like(self.arm, self.start), np.zeros_like(self.arm)
        return self.observe()

    def observe(self) -> Array:
        at_cue = (self.x == 0) & ~self.cue_seen
        self.cue_seen |= at_cue
        return np.stack([self.x == self.junction, self.y + self.arm * at_cue], axis=1)

    def step(self, action: Array, active: Array) -> Step:
        move = MOVES[action + 1]
        x, y = self.x + move[:, 0], self.y + move[:, 1]
        free = np.where(
            y == 0, (x >= 0) & (x <= self.junction), (x == self.junction) & (abs(y) == 1)
        )
        self.x, self.y = np.where(free, x, self.x), np.where(free, y, self.y)
        self.time += 1
        if self.time < self.maze.horizon:  # a step behind schedule can no longer reach the goal
            late = self.x < self.time - self.start
            return Step(self.observe(), late / -self.maze.length)
        right = self.y == self.arm
        return Step(self.observe(), 1.0 * right, np.ones_like(right), success=right)

    def render(self) -> Array:
        """A long corridor is drawn shorter."""
        end = min(self.junction, SHOWN)
        cells = [*((x, 0) for x in range(end + 1)), (end, 1), (end, -1)]
        agent = (int(self.x[0] * end // self.junction), int(self.y[0]))
        return grid_picture(cells, {(0, 0): HINT, (end, int(self.arm[0])): GOAL}, agent)
