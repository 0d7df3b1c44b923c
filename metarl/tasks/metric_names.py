"""The metrics that a user names, and how each is reduced over an episode."""

from collections.abc import Mapping
from typing import Any, Literal

from metarl.core.errors import UsageError
from metarl.core.options import convert

Reduction = Literal["last", "sum", "mean", "max", "min"]

# A metric's scores stand beside these in a result.
TAKEN = """
    accuracy agent checkpoint class classes curve deterministic distinct_tasks distribution
    diverged_episodes episodes_seen fingerprint fit gain held_out metrics mse own_tasks per_task
    random return reward_by_step run_seed runs scored_on seed split success survivors_return task
    tasks train_steps trained_on training_stages trial_return
""".split()  # noqa: SIM905


def reductions(metrics: Any) -> dict[str, str]:
    """From a name, a list of names, or a dict of names and reductions."""
    if not isinstance(metrics, Mapping):
        names = [metrics] if isinstance(metrics, str) else convert("metrics", metrics, list[str])
        metrics = dict.fromkeys(names, "last")
    for name in metrics:
        if not (isinstance(name, str) and name) or name in TAKEN or name.endswith("_ci"):
            raise UsageError(
                f"a metric cannot be named {name!r}, since results use that key; report it under "
                "another name"
            )
    return {name: convert(f"metrics[{name!r}]", how, Reduction) for name, how in metrics.items()}
