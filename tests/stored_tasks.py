"""The tasks of the stored runs that are not built in. Changing them would void those fixtures."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, MultiDiscrete

import metarl


class Dial(gymnasium.Env):
    """Pays for an action near the goal. Its action box has one bound, which is not zero."""

    observation_space = Dict([("z", Box(-1, 1, (1,))), ("a", MultiDiscrete([2, 3]))])
    action_space = Box(0.25, np.inf, (1,))

    def __init__(self, task):
        self.goal = task["goal"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        return {"z": np.float32(self.np_random.random(1)), "a": self.np_random.integers([2, 3])}

    def step(self, action):
        return self.observe(), -abs(float(action[0]) - self.goal), False, False, {}


dials = metarl.GymTasks(lambda rng: {"goal": rng.uniform(0.5, 1)}, Dial, horizon=4)
