"""Harlow's task (Wang et al. 2018), on a ring of cells in place of images.

Two new objects are shown six times, on shuffled sides, and the same one always pays. The agent
sees the cells around it, and moves left or right. Before each showing, it must move onto a
fixation mark. In an observation that mark is −1, and an object is a number in (0, 1].
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.random import Generator

from metarl.core.options import Count, option
from metarl.core.spaces import Array
from metarl.tasks import BatchEnv, Step, Task, TaskDistribution

from .pictures import GOAL, HINT, grid_picture

RING, SIGHT, GAP = 17, 4, 3  # cells in all, seen on either side, and from the mark to an object
OBJECTS, SHOWINGS = 1000, 6
VIEW = np.arange(-SIGHT, SIGHT + 1)


@dataclass
class Harlow(TaskDistribution):
    horizon: Count = option(250, "steps in an episode, unless its six choices end it")

    observation_space = Box(-1, 1, (len(VIEW),))
    action_space = Discrete(2)
    cheap, sparse_rewards, trial_episodes = True, True, 1

    def draw(self, rng: Generator) -> Task:
        paying, other = (rng.choice(OBJECTS, 2, replace=False) + 1) / OBJECTS
        return {"paying": float(paying), "other": float(other)}

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        return Ring(np.array([[task["paying"], task["other"]] for task in tasks]), rng)


class Ring(BatchEnv):
    """The fixation mark is at cell 0."""

    def __init__(self, objects: Array, rng: Generator) -> None:
        self.objects, self.rng = objects, rng  # objects: [row, paying or other]

    def reset(self) -> Array:
        rows = len(self.objects)
        self.position = self.rng.choice([-GAP, GAP], rows)  # as after a choice
        self.paying_side = np.zeros(rows, int)  # ±1 while the objects are shown
        self.choices = np.zeros(rows, int)
        return self.observe()

    def observe(self) -> Array:
        cell, side = _on_ring(self.position[:, None] + VIEW), self.paying_side[:, None]
        paying, other = self.objects[:, :1], self.objects[:, 1:]
        shown = paying * (cell == side * GAP) + other * (cell == -side * GAP)
        seen: Array = np.where(side == 0, -1.0 * (cell == 0), shown)
        return seen

    def step(self, action: Array, active: Array) -> Step:
        self.position = _on_ring(self.position + 2 * action - 1)
        fixated = (self.paying_side == 0) & (self.position == 0)
        chose = (self.paying_side != 0) & (abs(self.position) == GAP)
        reward = 0.2 * fixated + chose * self.paying_side * np.sign(self.position)
        shuffled = 2 * self.rng.integers(2, size=len(action)) - 1
        self.paying_side = np.where(fixated, shuffled, self.paying_side * ~chose)
        self.choices += chose
        return Step(self.observe(), reward, terminated=self.choices >= SHOWINGS)

    def render(self) -> Array:
        paying = int(self.paying_side[0]) * GAP
        colours = {(paying, 0): GOAL, (-paying, 0): "#cf222e"} if paying else {(0, 0): HINT}
        cells = [(cell - RING // 2, 0) for cell in range(RING)]
        return grid_picture(cells, colours, (int(self.position[0]), 0))


def _on_ring(cell: Array) -> Array:
    wrapped: Array = (cell + RING // 2) % RING - RING // 2
    return wrapped
