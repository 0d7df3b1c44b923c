"""One score from the scores of several seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from metarl.core.spaces import Array
from metarl.run.files import as_json

from . import statistics
from .measures import measures_in

INCIDENTAL = {"seed", "workers", "device", "jobs", "validations", "validation_tasks"}
DETAILS = ("per_task", "reward_by_step", "fit")
Result = dict[str, Any]  # of `metarl eval`, with per-task scores


def settings_of(config: dict[str, Any]) -> dict[str, Any]:
    """Those of the agent and its training that make a run more than another seed."""
    budget = {k: v for k, v in config.items() if k not in {"agent", "tasks", *INCIDENTAL}}
    return {k: v for k, v in (config["agent"] | budget).items() if v is not None}


def task_scores(
    results: Sequence[Result], measure: str, stage: int
) -> tuple[list[Array], bool] | None:
    """Each run's [task] scores, and whether the tasks are the same for all.

    None if any run lacks the score, as after a divergence: the others would flatter.
    """
    if all(result.get(measure) is None for result in results):
        return None
    if not all(measure in result["per_task"] for result in results):
        return None
    scores = [np.array(result["per_task"][measure], float)[:, stage] for result in results]
    if measure == "success":  # a run that never succeeds may never have seen the flag
        scores = list(map(np.nan_to_num, scores))
    same_tasks = len({(result["seed"], result["tasks"]) for result in results}) == 1
    if measure in results[0].get("metrics", []) and any(np.isnan(run).any() for run in scores):
        scores, same_tasks = [run[~np.isnan(run)] for run in scores], False  # where reported
    if any(np.isnan(run).any() or not len(run) for run in scores):
        return None
    return scores, same_tasks


def pooled(results: Sequence[Result], per_task: bool) -> dict[str, Any]:
    """What `metarl eval` gives for a folder of seeds. Intervals are over seeds and tasks."""
    first = results[0]
    shared = ("agent", "distribution", "scored_on", "split", "seed", "tasks", "deterministic")
    whole = {key: first[key] for key in shared} | {"seeds": [r["run_seed"] for r in results]}
    held_out = {result["held_out"] for result in results}
    whole["held_out"] = False if False in held_out else None if None in held_out else True
    for measure in measures_in(first) + first.get("metrics", []):
        statistic = statistics.fraction if measure == "success" else statistics.mean
        scores = task_scores(results, measure, stage=-1)
        value, *interval = statistic(*scores) if scores else [None]
        whole |= {
            measure: value,
            f"{measure}_ci": interval if len(results) * first["tasks"] > 1 and interval else None,
        }
    runs = [{k: v for k, v in r.items() if per_task or k not in DETAILS} for r in results]
    summary: dict[str, Any] = as_json(whole)
    return summary | {"runs": runs}
