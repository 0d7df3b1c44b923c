"""What a batch of episodes has observed, in the form that policies read."""

from typing import Any

import numpy as np

from metarl.core import spaces
from metarl.core.actions import lacks_a_choice
from metarl.core.problem import Problem
from metarl.core.spaces import Array, Misfit


class Observations:
    def __init__(self, problem: Problem, rows: int, steps: int) -> None:
        self.problem = problem
        self.vector = np.zeros((steps, rows, problem.observation_size), np.float32)
        self.pixels = None  # [row, time, pixel], since they are too many to transpose afterwards
        if problem.images:
            self.pixels = np.zeros((rows, steps, problem.pixel_count), problem.pixel_dtype)
        self._observed = self.vector[..., : problem.mask_columns.start]
        self._allowed = self.vector[..., problem.mask_columns]

    def record(self, time: int, batch: Any, action_mask: Any, active: Array) -> Array | None:
        """Any rows that are not finite are blanked, and returned as a mask."""
        space = self.problem.observation_space
        images: list[Array] | None = None if self.pixels is None else []
        self._observed[time] = spaces.encode(space, batch, active, images=images)
        if self.problem.masked:
            self._allowed[time] = self._checked(action_mask, active)
        broken = blank_where_broken(self.vector[time])
        if self.pixels is not None and images:
            np.concatenate(images, axis=1, out=self.pixels[:, time], casting="unsafe")
            is_bytes = self.pixels.dtype == np.uint8
            if not is_bytes and (more := blank_where_broken(self.pixels[:, time])) is not None:
                return more if broken is None else broken | more
        return broken

    def require_choices(self, time: int, active: Array) -> None:
        """Called before acting, since a mask may allow nothing once its episode is over."""
        if self.problem.masked:
            stuck = lacks_a_choice(self.problem.action_parts, self._allowed[time])
            for row in np.flatnonzero(active & stuck).tolist():
                raise Misfit("action_mask allows no action, but the episode has not ended", row)

    def _checked(self, action_mask: Any, active: Array) -> Array:
        flags, wanted = np.asarray(action_mask), self._allowed.shape[1:]
        if flags.shape != wanted or not ((flags == 0) | (flags == 1))[active].all():
            raise Misfit(f"action_mask must return {list(wanted)} flags, not {action_mask!r}")
        allowed: Array = flags == 1
        return allowed


def blank_where_broken(values: Array) -> Array | None:
    finite = np.isfinite(values)
    if np.count_nonzero(finite) == finite.size:
        return None
    broken = np.asarray(~finite.reshape(len(values), -1).all(axis=1))
    values[broken] = 0
    return broken
