"""When and how each episode of a batch ended."""

import numpy as np

from metarl.core.spaces import Array
from metarl.tasks import Step


class Endings:
    """Each array is [row]."""

    def __init__(self, rows: int, horizon: int) -> None:
        self.horizon = horizon
        self.active = np.ones(rows, bool)
        self.length = np.zeros(rows, np.int64)
        self.terminated, self.diverged, self._succeeded = np.zeros((3, rows), bool)
        self._has_success = False

    @property
    def success(self) -> Array:
        """NaN if no step had such a flag."""
        return np.where(self._has_success, self._succeeded, np.nan).astype(np.float32)

    def update(self, time: int, step: Step, *broken: Array | None) -> Array | None:
        """The rows that this step ended. It is None if there are none, as is usual."""
        active = self.active
        self._has_success |= step.success is not None or step.is_success is not None
        if step.success is not None:
            self._succeeded |= active & step.success
        diverged, terminated = self._any_of(step.diverged, *broken), self._any_of(step.terminated)
        ended = self._any_of(diverged, terminated, step.truncated)
        if time + 1 == self.horizon:
            ended = active
        if ended is None:
            return None

        if diverged is not None:
            self.diverged |= diverged
        if terminated is not None:
            self.terminated |= terminated
        if step.is_success is not None:
            self._succeeded |= ended & step.is_success
        self.length[ended] = time + 1
        self.active = active & ~ended
        return ended

    def _any_of(self, *flags: Array | None) -> Array | None:
        """The active rows that have one of these flags, if there are any."""
        found = None
        for flag in flags:
            if flag is not None and np.count_nonzero(flag):  # a fifth of the cost of any()
                found = flag if found is None else found | flag
        if found is None or not np.count_nonzero(found := found & self.active):
            return None
        return np.asarray(found)
