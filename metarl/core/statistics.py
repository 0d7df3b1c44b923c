"""95% intervals for a mean over tasks, and a test between two checkpoints."""

import math

import numpy as np
from scipy.special import stdtrit

from .spaces import Array

Z = 1.959964  # for 95%


def half_width(variance: float, count: int) -> float:
    """Of Student's 95% interval for the mean of `count` values with this sample variance."""
    return float(stdtrit(count - 1, 0.975)) * math.sqrt(variance / count)


def mean_interval(values: Array) -> list[float] | None:
    if len(values) < 2:
        return None
    half = half_width(values.var(ddof=1), len(values))
    return [float(values.mean() - half), float(values.mean() + half)]


def fraction_interval(values: Array) -> list[float]:
    """Wilson's 95% interval, which does not collapse at 0 or 1. Each task counts as one trial."""
    mean, pull = float(values.mean()), Z**2 / len(values)
    half = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    low, high = ((mean + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return [min(max(low, 0.0), mean), max(min(high, 1.0), mean)]


def clearly_positive(differences: Array, level: float) -> bool:
    """A one-sided paired t-test, which a few equal differences cannot pass."""
    if 0.5 ** np.count_nonzero(differences) > level:  # their signs could all agree by luck
        return False
    count = len(differences)
    error = differences.std(ddof=1) / math.sqrt(count)
    return bool(differences.mean() > stdtrit(count - 1, 1 - level) * error)
