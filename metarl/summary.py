"""From per-task scores to the figures that `metarl eval` prints."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from .evaluation import Scores
from .spaces import Array
from .tasks import Task, TaskDistribution

Z = 1.959964  # for 95%


def mean_interval(values: Array) -> list[float] | None:
    """Student's 95% interval for the mean."""
    if len(values) < 2:
        return None
    half = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values))
    return [float(values.mean() - half), float(values.mean() + half)]


def fraction_interval(values: Array) -> list[float]:
    """Wilson's 95% interval, which does not collapse at 0 or 1. Each task counts as one trial."""
    mean, pull = float(values.mean()), Z**2 / len(values)
    half = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    low, high = ((mean + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return [min(max(low, 0.0), mean), max(min(high, 1.0), mean)]


def figures(returns: Array, success: Array) -> dict[str, Any]:
    """For one stage's [task] scores."""
    returns, flagged = returns[~np.isnan(returns)], not np.isnan(success).all()
    return {
        "return": float(returns.mean()) if len(returns) else None,
        "return_ci": mean_interval(returns),
        "success": float(success.mean()) if flagged else None,
        "success_ci": fraction_interval(success) if flagged else None,
    }


def summarise(scores: Scores, groups: Sequence[str], episodes_per_stage: int) -> dict[str, Any]:
    returns, success = scores.returns.numpy(), scores.success.numpy()
    curve = [
        {"episodes_seen": stage * episodes_per_stage}
        | figures(returns[:, stage], success[:, stage])
        for stage in range(returns.shape[1])
    ]
    members = {name: np.array(groups) == name for name in sorted(set(groups) - {""})}
    return figures(returns[:, -1], success[:, -1]) | {
        "trial_return": sum(stage["return"] for stage in curve),
        "curve": curve,
        "classes": {
            name: {"tasks": int(rows.sum())} | figures(returns[rows, -1], success[rows, -1])
            for name, rows in members.items()
        },
    }


def held_out(distribution: TaskDistribution, tasks: Sequence[Task]) -> bool:
    """False if a large sample of the training split holds any of these tasks."""
    training = {repr(task) for task in distribution.sample(500, "train")}
    return not any(repr(task) in training for task in tasks[:500])
