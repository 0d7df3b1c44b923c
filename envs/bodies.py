"""Gymnasium's v5 locomotion bodies, stepped as a batch."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.random import Generator

from metarl.core.spaces import Array
from metarl.tasks import BatchEnv, Step

from .physics import STATE, Part, Rows, quietly

Reading = dict[str, Array]  # `MjData` arrays by name, each [row, ...]


@functools.cache
@quietly  # the cheetah's file has a deprecated attribute
def load_model(file: str) -> Any:
    """Shared, so copy it before any change."""
    return mujoco.MjModel.from_xml_path(str(files("gymnasium") / "envs/mujoco/assets" / file))


def _columns(*parts: Array) -> Array:
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


def _within(value: Array, low: float, high: float) -> Array:
    return (low < value) & (value < high)


class Body:
    """A planar body by default, whose first coordinate is x."""

    file: str
    substeps: int
    reset_noise: float
    normal_velocity_noise = False
    derived: tuple[str, ...] = ()  # what is read beyond qpos and qvel

    @property
    def model(self) -> Any:
        return load_model(self.file)

    def observe(self, now: Reading) -> Array:
        return _columns(now["qpos"][:, 1:], now["qvel"].clip(-10, 10))

    def position(self, now: Reading) -> Array:
        return now["qpos"][:, :1].copy()

    def healthy(self, now: Reading) -> Array:
        return np.ones(len(now["qpos"]), bool)

    def contact_cost(self, now: Reading) -> Array | float:
        return 0.0


class Cheetah(Body):
    file, substeps, reset_noise, normal_velocity_noise = "half_cheetah.xml", 5, 0.1, True

    def observe(self, now: Reading) -> Array:
        return np.concatenate([now["qpos"][:, 1:], now["qvel"]], axis=1)


class Walker(Body):
    file, substeps, reset_noise = "walker2d_v5.xml", 4, 5e-3

    def healthy(self, now: Reading) -> Array:
        return _within(now["qpos"][:, 1], 0.8, 2.0) & _within(now["qpos"][:, 2], -1, 1)


class Hopper(Body):
    file, substeps, reset_noise = "hopper.xml", 4, 5e-3

    def healthy(self, now: Reading) -> Array:
        calm = _within(_columns(now["qpos"][:, 2:], now["qvel"]), -100, 100).all(axis=1)
        upright: Array = (now["qpos"][:, 1] > 0.7) & _within(now["qpos"][:, 2], -0.2, 0.2)
        return upright & calm


class Ant(Body):
    file, substeps, reset_noise, normal_velocity_noise = "ant.xml", 5, 0.1, True
    derived = ("xpos", "cfrc_ext")

    def observe(self, now: Reading) -> Array:
        return _columns(now["qpos"][:, 2:], now["qvel"], now["cfrc_ext"][:, 1:].clip(-1, 1))

    def position(self, now: Reading) -> Array:
        return now["xpos"][:, 1, :2].copy()  # as stale as Gymnasium's: no mj_forward follows a step

    def healthy(self, now: Reading) -> Array:
        return (now["qpos"][:, 2] >= 0.2) & (now["qpos"][:, 2] <= 1.0)

    def contact_cost(self, now: Reading) -> Array:
        squares: Array = np.square(now["cfrc_ext"].clip(-1, 1)).sum(axis=(1, 2))
        return 5e-4 * squares


class LocatedAnt(Ant):
    def observe(self, now: Reading) -> Array:
        return _columns(now["qpos"][:, :2], super().observe(now))


class Humanoid(Body):
    file, substeps, reset_noise = "humanoid.xml", 5, 1e-2
    derived = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")

    def observe(self, now: Reading) -> Array:
        return _columns(
            now["qpos"][:, 2:],
            now["qvel"],
            now["cinert"][:, 1:],
            now["cvel"][:, 1:],
            now["qfrc_actuator"][:, 6:],
            now["cfrc_ext"][:, 1:],
        )

    def position(self, now: Reading) -> Array:
        mass = self.model.body_mass
        centre: Array = np.einsum("b,rbx->rx", mass, now["xipos"][..., :2]) / mass.sum()
        return centre

    def healthy(self, now: Reading) -> Array:
        return _within(now["qpos"][:, 2], 1.0, 2.0)

    def contact_cost(self, now: Reading) -> Array:
        cost: Array = 5e-7 * np.square(now["cfrc_ext"]).sum(axis=(1, 2))
        return np.minimum(cost, 10)


class Motion(NamedTuple):
    """What a step did to each row: all that a reward needs."""

    position: Array  # [row, x] or [row, xy]
    velocity: Array
    effort: Array  # ‖action‖²
    contact_cost: Array | float
    healthy: Array


@dataclass
class BodyBatch(BatchEnv):
    body: Body
    models: Sequence[Any]  # one per row, differing at most in their constants
    reward: Callable[[Motion], Array]
    ends_on_fall: bool
    rng: Generator

    def __post_init__(self) -> None:
        model, count = self.body.model, len(self.models)
        self.data = mujoco.MjData(model)
        self.warnings = self.data.warning.number
        self.seconds = model.opt.timestep * self.body.substeps  # of a step
        self.rows = Rows(model, count)
        self.control = self.rows.part(Part.mjSTATE_CTRL)
        self.now = {
            "qpos": self.rows.part(Part.mjSTATE_QPOS),
            "qvel": self.rows.part(Part.mjSTATE_QVEL),
        }
        sources = {name: getattr(self.data, name) for name in self.body.derived}
        self.now |= {name: np.zeros((count, *source.shape)) for name, source in sources.items()}
        self.copies = [(self.now[name], source) for name, source in sources.items()]

    def reset(self) -> Array:
        body, data = self.body, self.data
        for row, model in enumerate(self.models):
            mujoco.mj_resetData(model, data)
            data.qpos += self.rng.uniform(-body.reset_noise, body.reset_noise, model.nq)
            if body.normal_velocity_noise:
                data.qvel = body.reset_noise * self.rng.standard_normal(model.nv)
            else:
                data.qvel = self.rng.uniform(-body.reset_noise, body.reset_noise, model.nv)
            mujoco.mj_forward(model, data)
            mujoco.mj_getState(model, data, self.rows.each[row], STATE)
            for batch, source in self.copies:
                batch[row] = source
        self.position = body.position(self.now)
        return body.observe(self.now)

    @quietly
    def step(self, action: Array, active: Array) -> Step:
        body, data, now = self.body, self.data, self.now
        self.control[:] = action
        warnings, blown_up = self.warnings, []
        for row in active.nonzero()[0].tolist():
            model, state = self.models[row], self.rows.each[row]
            mujoco.mj_setState(model, data, state, STATE)
            mujoco.mj_step(model, data, body.substeps)
            mujoco.mj_getState(model, data, state, STATE)
            if self.copies:
                mujoco.mj_rnePostConstraint(model, data)  # or contact forces read zero
                for batch, source in self.copies:
                    batch[row] = source
            if np.count_nonzero(warnings):  # MuJoCo has quietly reset itself
                blown_up.append(row)
                warnings[:] = 0

        position, healthy = body.position(now), body.healthy(now)
        velocity, self.position = (position - self.position) / self.seconds, position
        effort = np.add.reduce(np.square(self.control), axis=1)
        diverged = self.rows.out_of_range()
        for row in blown_up:
            diverged[row] = True
        return Step(
            body.observe(now),
            self.reward(Motion(position, velocity, effort, body.contact_cost(now), healthy)),
            terminated=~healthy if self.ends_on_fall else None,
            diverged=diverged,
        )

    def render(self) -> Array:
        from .camera import photograph

        return photograph(self.models[0], self.rows.each[0], camera="track")
