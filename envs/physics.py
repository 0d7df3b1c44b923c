"""What the MuJoCo families share: many rows stepped through one simulator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np

from metarl.core.spaces import Array

# Everything that the next step depends on, the solver's warm start included.
STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)
Part = mujoco.mjtState


@contextmanager
def quietly() -> Iterator[None]:
    """MuJoCo would print each warning and write it to a file. `Step.diverged` reports a blow-up."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(handler or (lambda message: None))
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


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
        sound: Array = (np.abs(self.array) < mujoco.mjMAXVAL).all(axis=1)
        return ~sound
