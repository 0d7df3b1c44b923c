"""A batched environment written directly: find a hidden temperature and hold it.

metarl train rl2 examples.thermostat:Thermostat --tasks.spread 2 --steps 500_000
"""

from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box

import metarl


class Rooms(metarl.BatchEnv):
    def __init__(self, wanted):
        self.wanted = wanted  # [row]

    def reset(self):
        self.temperature = np.zeros((len(self.wanted), 1))
        return self.temperature

    def step(self, action, active):
        self.temperature = self.temperature + action
        error = np.abs(self.temperature[:, 0] - self.wanted)
        return metarl.Step(self.temperature, reward=-error, success=error < 0.05)


@dataclass
class Thermostat(metarl.TaskDistribution):
    spread: float = 1.0  # each field is an option: --tasks.spread

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-0.5, 0.5, (1,))
    horizon = 10
    cheap = True  # array code needs no workers

    def draw(self, rng):
        return {"wanted": rng.uniform(-self.spread, self.spread)}

    def make_env(self, tasks, rng):
        return Rooms(np.array([task["wanted"] for task in tasks]))
