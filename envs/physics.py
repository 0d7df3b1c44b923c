"""What the MuJoCo families share: many rows stepped through one simulator."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import mujoco
import numpy as np

from metarl.core.spaces import Array

# Everything that the next step depends on, the solver's warm start included.
STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)
Part = mujoco.mjtState


def quietly[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """MuJoCo would print each warning and write it to a file. `Step.diverged` reports a blow-up."""

    @wraps(function)
    def quiet(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(handler or _ignore)
        try:
            return function(*args, **kwargs)
        finally:
            mujoco.set_mju_user_warning(handler)

    return quiet


def _ignore(message: str) -> None:
    pass


class Rows:
    """Simulator states as the rows of one array, which take turns in a single `MjData`.

    That keeps the simulator's working memory in cache, and lets NumPy read and write all rows.
    """

    def __init__(self, model: Any, count: int) -> None:
        self.model = model
        self.array = np.zeros((count, mujoco.mj_stateSize(model, STATE)))
        self.each = list(self.array)

    def part(self, part: Any) -> Array:
        """A live [row, n] view of one part of the state, such as `Part.mjSTATE_QPOS`."""
        start = mujoco.mj_stateSize(self.model, STATE & (int(part) - 1))
        return self.array[:, start : start + mujoco.mj_stateSize(self.model, int(part))]

    def out_of_range(self) -> Array:
        """Rows that blew up in their last substep, which MuJoCo would notice only in the next."""
        sound = np.abs(self.array) < mujoco.mjMAXVAL
        if np.count_nonzero(sound) == sound.size:
            return np.zeros(len(sound), bool)
        return np.asarray(~sound.all(axis=1))
