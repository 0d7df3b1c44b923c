"""The DeepMind Control Suite through Shimmy. The task is the strength of a cart's motor."""

from dm_control import suite
from shimmy import DmControlCompatibilityV0

import metarl


def make(task):
    env = suite.load("cartpole", "balance", environment_kwargs={"control_timestep": 0.04})
    env.physics.model.actuator_gear[0, 0] *= task["strength"]
    return DmControlCompatibilityV0(env)


tasks = metarl.GymTasks(lambda rng: {"strength": rng.uniform(0.5, 2)}, make, horizon=100)
