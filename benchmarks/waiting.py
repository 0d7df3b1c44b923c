"""Pendulums that wait 1 ms at each step, as a remote simulator does. For scaling.py."""

import time

import gymnasium

import metarl


class Waiting(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.001)
        return self.env.step(action)


tasks = metarl.GymTasks(
    sample=lambda rng: {"g": rng.uniform(4, 14)},
    make=lambda task: Waiting(gymnasium.make("Pendulum-v1", **task)),
)
