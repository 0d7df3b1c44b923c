"""Scores over seeds and tasks, with 95% intervals that hold for as few as two seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metarl.core.spaces import Array
from metarl.core.statistics import fraction_interval, half_width

TRIM = 0.25


class Estimate(NamedTuple):
    value: float
    low: float  # both NaN for a single score
    high: float


def mean(runs: Sequence[Array], same_tasks: bool) -> Estimate:
    """Of each run's [task] scores. With one run, the interval is over its tasks alone."""
    return _estimate(np.array([scores.mean() for scores in runs]), runs, same_tasks)


def fraction(runs: Sequence[Array], same_tasks: bool) -> Estimate:
    """As `mean`, but never surer than Wilson's interval, which does not collapse at 0 or 1."""
    value, low, high = mean(runs, same_tasks)
    floor = fraction_interval(np.full(max(map(len, runs)), value))
    if len(runs) == 1:
        return Estimate(value, *floor)
    return Estimate(value, max(min(low, floor[0]), 0), min(max(high, floor[1]), 1))


def interquartile_mean(runs: Sequence[Array], same_tasks: bool) -> Estimate:
    """The mean over runs of the middle half of each one's task scores."""
    from scipy.stats import trim_mean  # it takes a second to import, which `eval` need not pay

    # A trimmed mean varies as the mean of the winsorised scores would, scaled by what is kept.
    influence = [s.clip(*np.quantile(s, [TRIM, 1 - TRIM])) / (1 - 2 * TRIM) for s in runs]
    return _estimate(np.array([trim_mean(scores, TRIM) for scores in runs]), influence, same_tasks)


def difference(first: Sequence[Array], second: Sequence[Array], same_tasks: bool) -> Estimate:
    """Of two agents' means. Their seeds are independent, and their tasks are paired if the same."""
    value = float(np.mean([run.mean() for run in first]) - np.mean([run.mean() for run in second]))
    if not same_tasks:
        halves = (
            estimate.high - estimate.value for estimate in (mean(x, False) for x in (first, second))
        )
        half = math.hypot(*halves)
        return Estimate(value, value - half, value + half)
    by_task = np.mean(first, axis=0) - np.mean(second, axis=0)
    over_tasks = half_width(by_task.var(ddof=1), len(by_task)) if len(by_task) > 1 else math.nan
    # Each agent's own t, not Welch's, which covers too little with two or three seeds.
    over_seeds = (
        half_width(np.mean(runs, axis=1).var(ddof=1), len(runs))
        for runs in (first, second)
        if len(runs) > 1
    )
    half = math.hypot(over_tasks, *over_seeds)
    return Estimate(value, value - half, value + half)


def _estimate(by_run: Array, by_task: Sequence[Array], same_tasks: bool) -> Estimate:
    """Student's interval over runs, widened by what the choice of tasks does to all of them."""
    runs, tasks = len(by_run), min(map(len, by_task))
    over_runs = half_width(by_run.var(ddof=1), runs) if runs > 1 else 0.0
    if tasks == 1:
        over_tasks = 0.0 if runs > 1 else math.nan
    elif same_tasks and runs > 1:
        covariance = np.cov(by_task)
        shared = max(covariance[~np.eye(runs, dtype=bool)].mean(), 0)
        over_tasks = half_width(shared, tasks)
        # The rest differs from run to run, so `over_runs` holds it, unless they agree by luck.
        rest = max(covariance.diagonal().mean() - shared, 0)
        over_runs = max(over_runs, half_width(rest / runs, tasks))
    else:
        over_tasks = float(np.mean([half_width(s.var(ddof=1), len(s)) for s in by_task]))
    value, half = float(by_run.mean()), math.hypot(over_runs, over_tasks)
    return Estimate(value, value - half, value + half)


def band(curves: Sequence[tuple[Array, Array]]) -> tuple[Array, Array, Array, Array]:
    """Steps, and the mean over seeds with Student's interval, where all the curves have data."""
    start, stop = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    steps = np.unique(np.concatenate([x for x, _ in curves]).clip(start, stop))
    values = np.array([np.interp(steps, x, y) for x, y in curves])  # [seed, step]
    half = half_width(1, len(curves)) * values.std(0, ddof=1) if len(curves) > 1 else 0
    return steps, values.mean(0), values.mean(0) - half, values.mean(0) + half
