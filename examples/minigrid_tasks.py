"""MiniGrid, where a task is one layout. The agent sees its 7×7 grid of codes as an image."""

import gymnasium
from gymnasium.wrappers import FilterObservation
from minigrid.wrappers import ReseedWrapper

import metarl


def make(task):
    env = gymnasium.make("MiniGrid-LavaGapS5-v0", max_steps=25)
    env = ReseedWrapper(env, seeds=[task["layout"]])  # or each reset would draw a new layout
    return FilterObservation(env, ["image", "direction"])  # without the mission's text


tasks = metarl.GymTasks(lambda rng: {"layout": int(rng.integers(2**31))}, make, horizon=25)
