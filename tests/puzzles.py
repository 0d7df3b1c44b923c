"""Environments whose best return is known, for each kind of space."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import metarl

ACTIONS = {
    "multi-discrete": MultiDiscrete([3, 3, 2], start=[0, -1, 5]),
    "multi-binary": MultiBinary((2, 2)),
    "dict": Dict(push=Box(0, 4, (2,)), gear=Discrete(3, start=1), lights=MultiBinary(2)),
    "tuple": Tuple([Discrete(2), Dict(turn=Box(-1, 1, ()))]),
}


def alone(make, horizon=5, **settings):
    return metarl.GymTasks(lambda rng: {"n": rng.random()}, make, horizon, **settings)


class Copy(gymnasium.Env):
    """Shows one of two actions, as a bit, and pays up to 1 for coming close to it."""

    observation_space = MultiBinary(1)

    def __init__(self, actions):
        self.action_space = actions
        low = gymnasium.spaces.flatten_space(actions).low
        actions.seed(0)
        self.wanted = [self.flat(actions.sample()) for _ in range(2)]
        self.span = gymnasium.spaces.flatten_space(actions).high - low

    def flat(self, action):
        return gymnasium.spaces.flatten(self.action_space, action).astype(float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = self.np_random.integers(2, size=1, dtype=np.int8)
        return self.bit, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = 1 - np.mean(abs(self.flat(action) - self.wanted[self.bit[0]]) / self.span)
        return self.reset()[0], reward, False, False, {}


class Shelf(gymnasium.Env):
    """Each choice pays its number, and a fresh mask allows some. A forbidden one is an error."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, choices=1):
        self.choices = choices
        self.action_space = Discrete(4) if choices == 1 else MultiDiscrete([4] * choices)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.allowed = self.np_random.permuted([[1, 1, 0, 0]] * self.choices, axis=1)
        return np.zeros(1, np.float32), {"action_mask": self.allowed.ravel()}

    def step(self, action):
        assert self.allowed[np.arange(self.choices), action].all()
        observation, info = self.reset()
        return observation, np.mean(action), False, False, info


class Corners(gymnasium.Env):
    """Pays 1 for naming the corner that a dot is in."""

    action_space = Discrete(4)

    def __init__(self, shape=(20, 20, 3), dtype=np.uint8, key=None):
        self.image, self.key = Box(0, 255, shape, dtype), key
        self.observation_space = Dict({key: self.image, "n": Discrete(2)}) if key else self.image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.corner = int(self.np_random.integers(4))
        image = self.np_random.integers(20, size=self.image.shape).astype(self.image.dtype)
        grid = np.moveaxis(image, 0, -1) if image.shape[0] < 5 else image
        rows, columns = ((slice(3), slice(-3, None))[side] for side in divmod(self.corner, 2))
        grid[rows, columns] = 255
        return {self.key: image, "n": 1} if self.key else image, {}

    def step(self, action):
        reward = float(action == self.corner)
        return self.reset()[0], reward, False, False, {}
