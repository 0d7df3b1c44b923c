"""2D navigation (Finn et al. 2017), with the reward of the authors' code."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box
from numpy.random import Generator

from metarl.core.options import Count, option
from metarl.core.spaces import Array
from metarl.tasks import BatchEnv, Step, Task, TaskDistribution

MAX_MOVE = 0.1
ARRIVED = 0.01


@dataclass
class Navigation(TaskDistribution):
    """A point moves from the origin to a hidden goal, and pays its distance at each step."""

    horizon: Count = option(100, "steps in an episode, unless the goal is reached")

    cheap = True

    def __post_init__(self) -> None:
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = Box(-MAX_MOVE, MAX_MOVE, (2,), np.float32)

    def draw(self, rng: Generator) -> Task:
        return {"goal": rng.uniform(-0.5, 0.5, 2).tolist()}

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        return NavigationEnv(np.array([task["goal"] for task in tasks]))


class NavigationEnv(BatchEnv):
    def __init__(self, goal: Array) -> None:
        self.goal = goal  # [row, xy]

    def reset(self) -> Array:
        self.path = [np.zeros_like(self.goal)]
        return self.path[-1]

    def step(self, action: Array, active: Array) -> Step:
        self.path.append(self.path[-1] + action.clip(-MAX_MOVE, MAX_MOVE))
        x, y = np.abs(self.path[-1] - self.goal).T
        return Step(self.path[-1], -np.sqrt(x * x + y * y), (x < ARRIVED) & (y < ARRIVED))

    def render(self) -> Array:
        from PIL import Image, ImageDraw

        size, span = 640, 1.6  # drawn large, then reduced for smooth lines
        points = np.array([self.goal[0], *(position[0] for position in self.path)])
        goal, *path = map(tuple, size * (0.5 + points * (1, -1) / span))
        image = Image.new("RGB", (size, size), "#f6f8fa")
        pen = ImageDraw.Draw(image)
        near, far = size * (0.5 - 0.5 / span), size * (0.5 + 0.5 / span)
        pen.rectangle((near, near, far, far), outline="#d0d7de", width=2)
        pen.line(path, fill="#80ccff", width=3)
        pen.circle(goal, 16, fill="#2da44e")
        pen.circle(path[-1], 9, fill="#0969da")
        return np.asarray(image.reduce(2))
