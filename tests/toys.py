"""Tiny distributions with known answers."""

import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete

import metarl
from metarl.agents.memory import Rl2
from metarl.tasks import balanced


class Scripted(metarl.BatchEnv):
    """Observes the time and some noise. `rule(time, tasks, action)` gives the rest of each step."""

    def __init__(self, tasks, rng, rule, scale=1.0):
        self.tasks, self.rng, self.rule, self.scale = tasks, rng, rule, scale

    def reset(self):
        self.time = 0
        return self.observe()

    def observe(self):
        rows = len(self.tasks)
        return self.scale * np.c_[np.full(rows, self.time), self.rng.normal(size=rows)]

    def step(self, action, active):
        self.time += 1
        return metarl.Step(self.observe(), **self.rule(self.time, self.tasks, action))


def column(tasks, key):
    return np.array([task[key] for task in tasks])


@dataclass
class Guess(metarl.TaskDistribution):
    """Rewards the side, left or right, that the task hides. Without adapting, one earns zero."""

    discrete: bool = False
    horizon: int = 4
    ends_early: bool = False
    reward_scale: float = 1.0
    observation_scale: float = 1.0

    cheap = True
    observation_space = Box(-np.inf, np.inf, (2,), np.float64)

    def __post_init__(self):
        self.action_space = Discrete(2, start=-1) if self.discrete else Box(-1, 1, (1,))

    def draw_batch(self, count, split, rng):
        return [{"side": side, "tag": rng.random()} for side in balanced([-1, 1], count, rng)]

    def group(self, task):
        return "left" if task["side"] < 0 else "right"

    def make_env(self, tasks, rng):
        def rule(time, tasks, action):
            move = 2 * action + 1 if self.discrete else action[:, 0]
            reward = self.reward_scale * move * column(tasks, "side")
            step = {
                "reward": reward,
                "terminated": (rng.random(len(tasks)) < 0.3) & self.ends_early,
            }
            return step | self.extra(time, tasks, step)

        return Scripted(tasks, rng, rule, self.observation_scale)

    def extra(self, time, tasks, step):
        return {}


@dataclass
class OneSolvable(Guess):
    """Of twenty goals, the first flags success at step 3 only, and is the first to finish."""

    horizon: int = 10

    def draw_batch(self, count, split, rng):
        return [{"side": 1, "goal": goal} for goal in balanced(range(20), count, rng)]

    def extra(self, time, tasks, step):
        solvable = column(tasks, "goal") == 0
        return {"success": solvable & (time == 3), "terminated": solvable & (time == 5)}


class LeftSucceeds(Guess):
    def extra(self, time, tasks, step):
        return {"success": column(tasks, "side") < 0}


@dataclass
class Lopsided(Guess):
    """The right-hand class pays `ratio` times as much."""

    ratio: float = 1.0

    def extra(self, time, tasks, step):
        return {"reward": step["reward"] * np.where(column(tasks, "side") > 0, self.ratio, 1)}


class Ones(Guess):
    def extra(self, time, tasks, step):
        return {"reward": np.ones(len(tasks))}


@dataclass
class Exploding(Guess):
    """Tasks on the left give a wild reward at step 2, and break down at step 3."""

    wild: float = 1e6
    flagged: bool = True

    def extra(self, time, tasks, step):
        left = column(tasks, "side") < 0
        if time == 3 and self.flagged:
            return {"diverged": left}
        wild = {2: self.wild, 3: np.nan}.get(time)
        return {} if wild is None else {"reward": np.where(left, wild, step["reward"])}


@dataclass
class Logged(Guess):
    """Writes down the tasks that are really run."""

    log: str = ""

    def make_env(self, tasks, rng):
        with Path(self.log).open("a") as file:
            file.write("".join(json.dumps(task["tag"]) + "\n" for task in tasks))
        return super().make_env(tasks, rng)


@dataclass
class Treacherous(Guess):
    """Acts on files in the working directory: `kill-once`, `kill-always` and `stall`."""

    def make_env(self, tasks, rng):
        print("an environment may print")
        if Path("stall").exists():
            Path("stalled").touch()
            time.sleep(600)
        try:
            Path("kill-once").unlink()
        except FileNotFoundError:
            if not Path("kill-always").exists():
                return super().make_env(tasks, rng)
        os.kill(os.getpid(), signal.SIGKILL)
        raise AssertionError


class GoesNan(Rl2):
    def train_step(self, sampler, progress):
        if progress > 0.6:
            self.critic.network.layers[0].bias.data.fill_(np.nan)
        return super().train_step(sampler, progress)


class Forgets(Rl2):
    def train_step(self, sampler, progress):
        metrics = super().train_step(sampler, progress)
        if progress > 0.8:
            self.policy.head.layers[-1].weight.data.zero_()
        return metrics
