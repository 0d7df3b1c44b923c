"""The sparse semicircle (Rakelly et al. 2019), in the version of Zintgraf et al. 2020."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box
from numpy.random import Generator
from PIL import Image, ImageDraw

from metarl.core.options import Count, option
from metarl.core.spaces import Array
from metarl.tasks import BatchEnv, Step, Task, TaskDistribution

from .pictures import AGENT, GOAL, LINE, PAPER, SIZE, TRAIL

MAX_MOVE = 0.1
RADIUS = 0.2  # within which the goal pays


@dataclass
class Semicircle(TaskDistribution):
    """A point starts at the origin. Its goal lies on the upper half of the unit circle."""

    horizon: Count = option(100, "steps in an episode")

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(-MAX_MOVE, MAX_MOVE, (2,))
    cheap, sparse_rewards, trial_episodes = True, True, 3

    def draw(self, rng: Generator) -> Task:
        angle = rng.uniform(0, math.pi)
        return {"goal": [math.cos(angle), math.sin(angle)]}

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        return Plane(np.array([task["goal"] for task in tasks]))


class Plane(BatchEnv):
    def __init__(self, goal: Array) -> None:
        self.goal = goal  # [row, xy]

    def reset(self) -> Array:
        self.path = [np.zeros_like(self.goal)]
        return self.path[-1]

    def step(self, action: Array, active: Array) -> Step:
        self.path.append(self.path[-1] + action.clip(-MAX_MOVE, MAX_MOVE))
        distance = np.hypot(*(self.path[-1] - self.goal).T)
        return Step(self.path[-1], (1 - distance) * (distance <= RADIUS))

    def render(self) -> Array:
        unit = 2 * SIZE / 3  # drawn at twice the size, then reduced for smooth lines
        points = np.array([(0, 0), self.goal[0], *(position[0] for position in self.path)])
        (x, y), goal, *path = map(tuple, SIZE + unit * (points - (0, 0.4)) * (1, -1))
        image = Image.new("RGB", (2 * SIZE, 2 * SIZE), PAPER)
        pen = ImageDraw.Draw(image)
        pen.arc((x - unit, y - unit, x + unit, y + unit), 180, 360, LINE, width=3)
        pen.circle(goal, RADIUS * unit, GOAL)
        pen.line(path, TRAIL, width=3)
        pen.circle(path[-1], 9, AGENT)
        return np.asarray(image.reduce(2))
