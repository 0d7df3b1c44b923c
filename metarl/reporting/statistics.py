"""Aggregates over seeds and tasks, with bootstrap intervals (Agarwal et al. 2021)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import trim_mean

from ..spaces import Array

RESAMPLES = 1000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def interquartile_mean(values: Array) -> float:
    return float(trim_mean(values, 0.25))


def bootstrap(runs: Sequence[Array], statistic: Callable[[Array], float] = np.mean) -> Estimate:
    """`statistic` of the runs' pooled task scores. The 95% interval resamples runs, then tasks."""
    runs = [scores[~np.isnan(scores)] for scores in runs]
    rng, resampled = np.random.default_rng(0), []
    for chosen in rng.integers(len(runs), size=(RESAMPLES, len(runs))):
        sample = [runs[run][rng.integers(len(runs[run]), size=len(runs[run]))] for run in chosen]
        resampled.append(statistic(np.concatenate(sample)))
    low, high = np.percentile(resampled, [2.5, 97.5])
    return Estimate(float(statistic(np.concatenate(runs))), float(low), float(high))


def band(curves: Sequence[tuple[Array, Array]]) -> tuple[Array, Array, Array, Array]:
    """Steps, and the mean over seeds with its 95% interval, where all the curves have data."""
    start, stop = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    steps = np.unique(np.concatenate([x for x, _ in curves]).clip(start, stop))
    values = np.array([np.interp(steps, x, y) for x, y in curves])  # [seed, step]
    shares = np.random.default_rng(0).multinomial(
        len(curves), [1 / len(curves)] * len(curves), RESAMPLES
    )
    low, high = np.percentile(shares @ values / len(curves), [2.5, 97.5], axis=0)
    return steps, values.mean(0), low, high
