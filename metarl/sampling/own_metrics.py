"""The numbers that a user names, gathered step by step into one for each episode."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metarl.core.spaces import Array, Misfit

# Each skips a NaN, which stands for a step that did not report the number.
FOLDS: dict[str, Any] = {
    "last": lambda so_far, value: np.where(np.isnan(value), so_far, value),
    "sum": lambda so_far, value: np.where(np.isnan(so_far), value, so_far + np.nan_to_num(value)),
    "max": np.fmax,
    "min": np.fmin,
}
FOLDS["mean"] = FOLDS["sum"]


class OwnMetrics:
    def __init__(self, reductions: Mapping[str, str], rows: int) -> None:
        self.reductions = reductions
        self.so_far = np.full((len(reductions), rows), np.nan)
        self.reports = np.zeros((len(reductions), rows))

    def add(self, reported: Mapping[str, Any], active: Array) -> None:
        for index, (name, reduction) in enumerate(self.reductions.items()):
            if name not in reported:
                continue
            value = np.asarray(reported[name])
            if value.shape not in ((), active.shape) or value.dtype.kind not in "biuf":
                raise Misfit(f"metrics[{name!r}] must hold one number for each row, not {value!r}")
            value = np.where(active & np.isfinite(value), value, np.nan)
            self.so_far[index] = FOLDS[reduction](self.so_far[index], value)
            self.reports[index] += ~np.isnan(value)

    def by_episode(self, diverged: Array) -> dict[str, Array]:
        """Each is [row], and NaN where an episode diverged or never reported it."""
        parts = zip(self.reductions.items(), self.so_far, self.reports.clip(min=1), strict=True)
        return {
            name: np.where(diverged, np.nan, value / reports if how == "mean" else value)
            for (name, how), value, reports in parts
        }
