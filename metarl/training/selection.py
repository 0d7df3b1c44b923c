"""Comparing checkpoints by their [measure, task] validation scores, where NaN is a divergence."""

import numpy as np

from metarl.core.spaces import Array
from metarl.core.statistics import clearly_positive

LEVEL = 0.05


def mean_scores(task_scores: Array) -> list[float]:
    """A divergence puts a checkpoint behind all that have none."""
    return [float(mean) for mean in np.nan_to_num(task_scores.mean(1), nan=-np.inf)]


def beats(best: Array, latest: Array, rivals: int) -> bool:
    """Whether the best of so many `rivals` is ahead of the latest by more than luck would put it.

    A later measure decides only where the best is no worse in the earlier ones.
    """
    for ours, theirs in zip(best, latest, strict=True):
        worst = np.nanmin([*ours, *theirs])
        gains = np.nan_to_num(ours, nan=worst) - np.nan_to_num(theirs, nan=worst)
        if clearly_positive(gains, LEVEL / max(rivals, 1)):
            return True
        if gains.mean() < 0:
            break
    return False
