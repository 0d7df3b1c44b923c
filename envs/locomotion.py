"""Locomotion families: each is a body, a way to draw tasks, and a reward."""

import copy
import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import mujoco
import numpy as np
from gymnasium.spaces import Box
from numpy.random import Generator

from metarl.core.options import Count, option
from metarl.core.spaces import Array
from metarl.tasks import BatchEnv, Split, Task, TaskDistribution, balanced

from .bodies import Ant, Body, BodyBatch, Cheetah, Hopper, Humanoid, LocatedAnt, Motion, Walker


@dataclass
class Locomotion(TaskDistribution):
    horizon: Count = option(200, "steps in an episode")

    body: ClassVar[Body]
    ends_on_fall: ClassVar[bool] = False

    def __post_init__(self) -> None:
        low, high = self.body.model.actuator_ctrlrange.T.astype(np.float32)
        self.action_space = Box(low, high)
        observation = self.make_env(self.sample(1), np.random.default_rng(0)).reset()[0]
        self.observation_space = Box(-np.inf, np.inf, observation.shape, np.float64)

    @abstractmethod
    def reward(self, target: Array, motion: Motion) -> Any:
        """`target` is [row, feature], the rows' tasks as vectors."""

    def models(self, tasks: Sequence[Task]) -> list[Any]:
        return [self.body.model] * len(tasks)

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        reward = functools.partial(self.reward, np.array([self.features(task) for task in tasks]))
        return BodyBatch(self.body, self.models(tasks), reward, self.ends_on_fall, rng)


def _on_circle(rng: Generator, radius: float = 1.0) -> list[float]:
    angle = rng.uniform(0, 2 * math.pi)
    return [radius * math.cos(angle), radius * math.sin(angle)]


def _along(direction: Array, motion: Motion) -> Any:
    return (direction * motion.velocity).sum(axis=1)


def _speed_error(speed: Array, motion: Motion) -> Any:
    return np.abs(motion.velocity[:, 0] - speed[:, 0])


class CheetahDir(Locomotion):
    body = Cheetah()

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        return [{"direction": sign} for sign in balanced([1.0, -1.0], count, rng)]

    def reward(self, target: Array, motion: Motion) -> Any:
        return _along(target, motion) - 0.05 * motion.effort


class CheetahVel(Locomotion):
    body = Cheetah()

    def draw(self, rng: Generator) -> Task:
        return {"velocity": rng.uniform(0, 3)}

    def reward(self, target: Array, motion: Motion) -> Any:
        return -_speed_error(target, motion) - 0.05 * motion.effort


@dataclass
class AntDir(Locomotion):
    forward_back: bool = option(False, "only those two directions, not the whole circle")

    body, ends_on_fall = Ant(), True

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        if self.forward_back:
            return [{"direction": [sign, 0.0]} for sign in balanced([1.0, -1.0], count, rng)]
        return [{"direction": _on_circle(rng)} for _ in range(count)]

    def reward(self, target: Array, motion: Motion) -> Any:
        return _along(target, motion) + motion.healthy - 0.5 * motion.effort - motion.contact_cost


class AntVel(Locomotion):
    body = Ant()  # it never terminates: with negative rewards, falling over would pay

    def draw(self, rng: Generator) -> Task:
        return {"velocity": rng.uniform(0, 3)}

    def reward(self, target: Array, motion: Motion) -> Any:
        return -_speed_error(target, motion) + 1.05 - 0.005 * motion.effort - motion.contact_cost


class AntGoal(Locomotion):
    body = LocatedAnt()  # nor does this

    def draw(self, rng: Generator) -> Task:
        return {"goal": _on_circle(rng, radius=3 * math.sqrt(rng.random()))}

    def reward(self, target: Array, motion: Motion) -> Any:
        distance = np.abs(motion.position - target).sum(axis=1)
        return -distance - 0.1 * motion.effort - motion.contact_cost


class HumanoidDir(Locomotion):
    body, ends_on_fall = Humanoid(), True

    def draw(self, rng: Generator) -> Task:
        return {"direction": _on_circle(rng)}

    def reward(self, target: Array, motion: Motion) -> Any:
        gain = 1.25 * _along(target, motion) + 5 * motion.healthy
        return gain - 0.1 * motion.effort - motion.contact_cost


class RandomParams(Locomotion):
    """A task gives a factor for every entry of four of the model's arrays."""

    ends_on_fall = True
    bases: ClassVar = {
        "body_mass": 1.5,
        "body_inertia": 1.5,
        "geom_friction": 1.5,
        "dof_damping": 1.3,
    }

    def draw(self, rng: Generator) -> Task:
        return {
            name: (base ** rng.uniform(-3, 3, getattr(self.body.model, name).shape)).tolist()
            for name, base in self.bases.items()
        }

    def models(self, tasks: Sequence[Task]) -> list[Any]:
        scratch = mujoco.MjData(self.body.model)
        models: dict[int, Any] = {}
        for task in tasks:
            if id(task) not in models:  # rows with one task share its model
                model = models[id(task)] = copy.copy(self.body.model)
                for name in self.bases:
                    getattr(model, name)[:] *= task[name]
                mujoco.mj_setConst(model, scratch)
        return [models[id(task)] for task in tasks]

    def reward(self, target: Array, motion: Motion) -> Any:
        return motion.velocity[:, 0] + motion.healthy - 0.001 * motion.effort


class WalkerParams(RandomParams):
    body = Walker()


class HopperParams(RandomParams):
    body = Hopper()
