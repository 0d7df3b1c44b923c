"""Gymnasium environments such as a user might write, sound and faulty."""

import csv
import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import metarl


class Wage(gymnasium.Env):
    """Pays `wage` on each step. `spoil(time, step)` may change what a step returns."""

    def __init__(self, wage=1.0, spoil=None, observations=None, actions=None):
        self.wage, self.spoil = wage, spoil
        self.observation_space = Box(-1, 1, (2, 3)) if observations is None else observations
        self.action_space = Discrete(3) if actions is None else actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        step = {"observation": self.observation_space.sample(), "reward": self.wage}
        step |= {"terminated": False, "truncated": False, "info": {}}
        return tuple((step | (self.spoil(self.time, step) if self.spoil else {})).values())


def wages(low=4, high=10, factor=1, horizon=4, name="", **env):
    return metarl.GymTasks(
        lambda rng: {"wage": rng.uniform(low, high)},
        lambda task: Wage(factor * task["wage"], **env),
        horizon,
        name=name,
    )


def score(run, tasks, **settings):
    from helpers import WORKERS

    return metarl.evaluate(run, tasks=tasks, **{"count": 10, "workers": WORKERS} | settings)


def report_rows(*runs):
    metarl.report(runs)
    return list(csv.DictReader(Path("report.csv").read_text().splitlines()))


def write(file, text):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(textwrap.dedent(text))


def run_script(text, *words):
    write("script.py", text)
    command = [sys.executable, "script.py", *map(str, words)]
    return subprocess.check_output(command, text=True, timeout=200).split()


def true_return(tasks, count=10):
    return tasks.horizon * np.mean([task["wage"] for task in tasks.sample(count, "test")])
