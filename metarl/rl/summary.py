"""From per-task scores to the figures that `metarl eval` prints and TensorBoard shows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from metarl.core.spaces import Array
from metarl.core.statistics import fraction_interval, mean_interval

from .evaluation import Scores


def figures(scores: Scores, stage: int, tasks: slice | Array = slice(None)) -> dict[str, Any]:
    """The tasks that diverge are often the hardest, so a mean over the rest is never the return."""
    by_task = (scores.returns, scores.survivors_returns, scores.success)
    returns, survivors, success = (score.numpy()[tasks, stage] for score in by_task)
    whole, flagged = not np.isnan(returns).any(), not np.isnan(success).all()
    found = {
        "return": float(returns.mean()) if whole else None,
        "return_ci": mean_interval(returns) if whole else None,
        "success": float(success.mean()) if flagged else None,
        "success_ci": fraction_interval(success) if flagged else None,
    }
    for name, by_stage in scores.metrics.items():
        values = by_stage.numpy()[tasks, stage]
        values = values[~np.isnan(values)]
        found[name] = float(values.mean()) if len(values) else None
        found[f"{name}_ci"] = mean_interval(values)
    if not whole and not np.isnan(survivors).all():
        return found | {"survivors_return": float(np.nanmean(survivors))}
    return found


def summarise(scores: Scores, groups: Sequence[str], episodes_per_stage: int) -> dict[str, Any]:
    curve = [
        {"episodes_seen": stage * episodes_per_stage} | figures(scores, stage)
        for stage in range(scores.returns.shape[1])
    ]
    returns = [stage["return"] for stage in curve]
    gains = (scores.returns[:, -1] - scores.returns[:, 0]).numpy()
    has_gain = len(curve) > 1 and not np.isnan(gains).any()
    members = {name: np.array(groups) == name for name in sorted(set(groups) - {""})}
    return figures(scores, -1) | {
        "gain": float(gains.mean()) if has_gain else None,
        "gain_ci": mean_interval(gains) if has_gain else None,
        "trial_return": None if None in returns else sum(returns),
        "curve": curve,
        "metrics": list(scores.metrics),
        "classes": {
            name: {"tasks": int(rows.sum())} | figures(scores, -1, rows)
            for name, rows in members.items()
        },
    }


def logged(split: str, stages: Sequence[Mapping[str, Tensor]]) -> dict[str, float]:
    """TensorBoard's tags for the first and last stages' "return", "success" and own metrics."""
    named = {"before": stages[0], "after": stages[-1]} if len(stages) > 1 else {"after": stages[0]}
    means = {}
    for when, scores in named.items():
        own = dict(scores)
        returns, success = own.pop("return"), own.pop("success")
        whose = "survivors_" if returns.isnan().any() else ""
        means[f"{split}/{whose}return_{when}"] = returns.nanmean().item()
        if not success.isnan().all():
            means[f"{split}/success_{when}"] = success.nan_to_num().mean().item()
        means |= {f"{split}/{name}_{when}": value.nanmean().item() for name, value in own.items()}
    return {tag: mean for tag, mean in means.items() if not math.isnan(mean)}


def class_success(success: Tensor, classes: Sequence[str]) -> dict[str, float]:
    """TensorBoard's tags for [task, episode] successes."""
    if success.isnan().all():
        return {}
    return {
        f"train_success/{name}": success[[c == name for c in classes]].nan_to_num().mean().item()
        for name in dict.fromkeys(classes)
    }
