"""One simulator per Meta-World class, shared by every row and task of that class."""

import copy
import functools
import pickle
import threading
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from metaworld.types import Task

from metarl.core.errors import UsageError
from metarl.core.spaces import Array

from ..physics import STATE
from .lean import lean_environment


@dataclass(frozen=True)
class Start:
    """All that an official reset leaves behind. It is the same every time for one task."""

    state: Array
    body_pos: Array  # classes move bodies and sites of the model to place their task
    site_pos: Array
    attributes: dict[str, Any]
    observation: Array
    low: Array  # bounds of later observations
    high: Array


class Simulator:
    def __init__(self, name: str) -> None:
        self.name = name
        self._template = lean_environment(name)
        self.model, self.data = self._template.model, self._template.data
        self.body_pos, self.site_pos = self.model.body_pos, self.model.site_pos
        self.lock = threading.Lock()
        self._built = (self._state(), self.body_pos.copy(), self.site_pos.copy())
        self.start = functools.lru_cache(maxsize=256)(self._reset)  # a reset costs 100 steps

    def environment(self, attributes: dict[str, Any]) -> Any:
        """An environment object of its own, over the shared model and data."""
        env: Any = object.__new__(type(self._template))
        env.__dict__ = _detached(attributes)
        return env

    def draw_goal(self, rng: np.random.Generator | np.random.RandomState) -> list[float]:
        """A goal that the class's own reset accepts, without the reset's settling steps."""
        drawn = []
        with self.lock:
            env = self._as_built()
            space = env._random_reset_space

            def draw() -> Array:
                drawn.append(rng.uniform(space.low, space.high, space.low.size))
                return np.array(drawn[-1])

            env._get_state_rand_vec, env._get_obs = draw, lambda: None
            env._reset_hand = functools.partial(env._reset_hand, steps=0)
            env.reset_model()
        goal: list[float] = drawn[-1].tolist()
        return goal

    def _reset(self, rand_vec: tuple[float, ...], shows_goal: bool) -> Start:
        with self.lock:
            env = self._as_built()
            if len(rand_vec) != (size := env._random_reset_space.low.size):
                raise UsageError(f"{self.name} needs a rand_vec of {size} numbers, not {rand_vec}")
            task = {
                "env_cls": object,
                "rand_vec": np.array(rand_vec, float),
                "partially_observable": not shows_goal,
            }
            env.set_task(Task(self.name, pickle.dumps(task)))
            offers = [env._last_rand_vec] * 2  # a reset asks twice, unless it rejects the goal

            def offer() -> Any:
                if not offers:
                    raise UsageError(
                        f"{self.name} rejects {rand_vec}: object and goal are too near"
                    )
                return offers.pop()

            env._get_state_rand_vec = offer
            observation, _ = env.reset()
            space = env.sawyer_observation_space
            places = (self.body_pos.copy(), self.site_pos.copy())
            return Start(self._state(), *places, vars(env), observation, space.low, space.high)

    def _as_built(self) -> Any:
        state, self.body_pos[:], self.site_pos[:] = self._built
        mujoco.mj_setState(self.model, self.data, state, STATE)
        mujoco.mj_forward(self.model, self.data)
        return self.environment(vars(self._template))

    def _state(self) -> Array:
        state = np.empty(mujoco.mj_stateSize(self.model, STATE))
        mujoco.mj_getState(self.model, self.data, state, STATE)
        return state


def _detached(attributes: dict[str, Any]) -> dict[str, Any]:
    """A copy, in which live views of the simulator stay live, because rewards depend on that."""
    copies: dict[int, Any] = {}  # keeps two names for one array as such

    def detach(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: detach(item) for key, item in value.items()}
        if isinstance(value, np.ndarray) and not _views_simulator(value):
            return copies.setdefault(id(value), copy.copy(value))
        return value

    return {key: detach(value) for key, value in attributes.items()}


def _views_simulator(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return array is not None


simulator = functools.cache(Simulator)
