"""NumPy would broadcast or cast a wrong step into plausible numbers, so each step is checked."""

from typing import Any

import numpy as np

from metarl.core.spaces import Array, Misfit
from metarl.tasks import Step

FLAGS = Step._fields[2:-1]


def checked(step: Step, active: Array) -> Step:
    """The step, with a [row] reward and boolean flags. Observations are checked when encoded."""
    if not isinstance(step, Step):
        raise Misfit(f"step must return a metarl.Step, not a {type(step).__name__}")
    reward = np.asarray(step.reward)
    if reward.shape != active.shape or reward.dtype.kind not in "biuf":
        raise Misfit(
            f"reward must hold a number for each of {len(active)} rows, but has shape "
            f"{reward.shape} and type {reward.dtype}"
        )
    for name, flags in zip(FLAGS, step[2:-1], strict=True):
        if flags is None or (
            isinstance(flags, np.ndarray) and flags.dtype == bool and flags.shape == active.shape
        ):
            continue
        step = step._replace(**{name: _as_flags(name, flags, active)})
    return step


def _as_flags(name: str, flags: Any, active: Array) -> Any:
    """One flag may stand for all rows, as in `terminated=self.time == 10`."""
    if np.shape(flags) not in ((), active.shape):
        raise Misfit(f"{name} has shape {np.shape(flags)}, but there are {len(active)} rows")
    flags = np.broadcast_to(flags, active.shape)
    for row in np.flatnonzero(active & (flags != 0) & (flags != 1)).tolist():
        raise Misfit(f"{name} must be true or false, 1 or 0, not {flags[row]}", row)
    return flags == 1
