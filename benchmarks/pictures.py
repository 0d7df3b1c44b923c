"""Tasks with colour images of three sizes, for scaling.py: steer a square to a hidden corner."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from small_families import MOVES

import metarl


class Square(gymnasium.Env):
    action_space = Discrete(5)

    def __init__(self, side, corner):
        self.observation_space = Box(0, 255, (side, side, 3), np.uint8)
        self.cell, self.corner = side // 7, 6 * np.array(divmod(corner, 2))

    def reset(self, *, seed=None, options=None):
        self.place = np.array([3, 3])
        return self.picture(), {}

    def step(self, action):
        self.place = (self.place + MOVES[action]).clip(0, 6)
        return self.picture(), -float(abs(self.place - self.corner).sum()), False, False, {}

    def picture(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        row, column = self.cell * self.place
        picture[row : row + self.cell, column : column + self.cell] = 255, 128, 0
        return picture


def squares(side):
    return metarl.GymTasks(
        lambda rng: {"corner": int(rng.integers(4))}, lambda task: Square(side, **task), horizon=50
    )


side56, side84, side126 = map(squares, (56, 84, 126))
