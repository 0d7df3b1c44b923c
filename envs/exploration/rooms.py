"""Square rooms with something hidden in a cell. Actions are stay, up, right, down and left."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated

import numpy as np
from gymnasium.spaces import Box, Discrete
from msgspec import Meta
from numpy.random import Generator

from metarl.core.options import Count, option
from metarl.core.spaces import Array
from metarl.tasks import BatchEnv, Split, Step, Task, TaskDistribution, balanced
from metarl.tasks.environment import Places

from .pictures import GOAL, HINT, Cell, cell_corners, grid_picture

MOVES = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])
Side = Annotated[int, Meta(ge=3, le=100)]


def cells(size: int) -> list[Cell]:
    return list(product(range(size), range(size)))


class Room(BatchEnv):
    """It pays 1 for each step that ends on the goal, and `elsewhere` for any other."""

    def __init__(self, goal: Array, size: int, start: int, elsewhere: float = 0.0) -> None:
        self.goal, self.size, self.start, self.elsewhere = goal, size, start, elsewhere

    def reset(self) -> Array:
        self.position: Array = np.full_like(self.goal, self.start)  # [row, xy]
        return self.observe()

    def observe(self) -> Array:
        """The cell's number."""
        number: Array = self.position[:, 0] * self.size + self.position[:, 1]
        return number

    def move(self, action: Array) -> None:
        self.position = np.minimum(np.maximum(self.position + MOVES[action], 0), self.size - 1)

    def at(self, cell: Array) -> Array:
        there: Array = (self.position == cell).all(1)
        return there

    def step(self, action: Array, active: Array) -> Step:
        self.move(action)
        return Step(self.observe(), np.where(self.at(self.goal), 1.0, self.elsewhere))

    def colours(self) -> dict[Cell, str]:
        return {tuple(self.goal[0]): GOAL}

    def render(self) -> Array:
        return grid_picture(cells(self.size), self.colours(), tuple(self.position[0]))

    def places(self) -> Places | None:
        everywhere = type(self)(np.array(cells(self.size)), self.size, self.start)
        everywhere.position = everywhere.goal
        corners = cell_corners(cells(self.size))
        return Places(everywhere.observe(), corners, (self.elsewhere, 1.0))


class RoomWithCoordinates(Room):
    def observe(self) -> Array:
        return self.position


class LockedRoom(Room):
    """Its goal is a door, which opens once the key has been picked up."""

    def __init__(self, key: Array, door: Array, size: int, rng: Generator) -> None:
        super().__init__(door, size, start=0)
        self.key, self.rng = key, rng

    def reset(self) -> Array:
        self.position = self.rng.integers(self.size, size=self.goal.shape)
        self.has_key = np.zeros(len(self.key), bool)
        return self.observe()

    def step(self, action: Array, active: Array) -> Step:
        self.move(action)
        picked_up, opened = self.at(self.key) & ~self.has_key, self.at(self.goal) & self.has_key
        self.has_key |= picked_up
        return Step(self.observe(), 1.0 * (picked_up | opened), terminated=opened, success=opened)

    def colours(self) -> dict[Cell, str]:
        return super().colours() | ({} if self.has_key[0] else {tuple(self.key[0]): HINT})

    def places(self) -> None:
        return None  # what a cell pays depends on the key


def _column(tasks: Sequence[Task], key: str) -> Array:
    return np.array([task[key] for task in tasks])


@dataclass
class Gridworld(TaskDistribution):
    """From a corner, to a goal outside that corner's 2×2 cells (Zintgraf et al. 2020)."""

    size: Side = option(5, "cells along a side of the room")
    horizon: Count = option(15, "steps in an episode")

    cheap, sparse_rewards, trial_episodes = True, True, 4

    def __post_init__(self) -> None:
        self.observation_space = Box(0, self.size - 1, (2,))
        self.action_space = Discrete(len(MOVES))

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        goals = [cell for cell in cells(self.size) if max(cell) > 1]
        return [{"goal": list(goal)} for goal in balanced(goals, count, rng)]

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        return RoomWithCoordinates(_column(tasks, "goal"), self.size, start=0, elsewhere=-0.1)


@dataclass
class DarkRoom(TaskDistribution):
    """From the centre, to a goal in any cell (Laskin et al. 2022)."""

    size: Side = option(9, "cells along a side of the room")
    horizon: Count = option(20, "steps in an episode")

    cheap, sparse_rewards, trial_episodes = True, True, 10

    def __post_init__(self) -> None:
        self.observation_space = Discrete(self.size**2)
        self.action_space = Discrete(len(MOVES))

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        return [{"goal": list(goal)} for goal in balanced(cells(self.size), count, rng)]

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        return Room(_column(tasks, "goal"), self.size, start=self.size // 2)


@dataclass
class KeyToDoor(DarkRoom):
    """From a random cell, to a key and then a door. Whether the key is held is not shown."""

    horizon: Count = option(50, "steps in an episode")

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        room = cells(self.size)
        pairs = (rng.choice(len(room), 2, replace=False) for _ in range(count))
        return [{"key": list(room[key]), "door": list(room[door])} for key, door in pairs]

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        return LockedRoom(_column(tasks, "key"), _column(tasks, "door"), self.size, rng)
