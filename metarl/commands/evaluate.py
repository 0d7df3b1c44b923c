"""`metarl eval`."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metarl.core.errors import RunError, UsageError, exit_is_failure
from metarl.core.isolation import isolated
from metarl.core.options import Natural, Stages, convert
from metarl.reporting.pooling import pooled, settings_of
from metarl.run import registry, sizes, trained_tasks
from metarl.run.config import Setup, TaskCount, identity_in, merge
from metarl.run.files import PathLike, as_json
from metarl.run.run_dir import RunDir, Which
from metarl.run.seed_folder import seed_runs
from metarl.run.stored import identity_of, other_tasks, stored_setup
from metarl.tasks import Split, Task, TaskDistribution
from metarl.tasks.digests import task_digests
from metarl.training.experiment import Request
from metarl.training.signals import stoppable

from .paradigms import experiment_class

log = logging.getLogger("metarl")

POOL_CHECKED = 5000


@exit_is_failure()
def evaluate(
    run: PathLike,
    *,
    split: Split = "test",
    tasks: int | TaskDistribution | None = None,
    on: str | TaskDistribution | None = None,
    task_options: Mapping[str, Any] | None = None,
    count: int | None = None,
    stages: int | None = None,
    seed: int = 0,
    checkpoint: Which | None = None,
    deterministic: bool = False,
    per_task: bool = False,
    workers: int | None = None,
    device: str | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """Score a run, and return the object that `metarl eval --json` prints.

    `tasks` is how many to score or, for a run trained on an object, that object. In that case
    `count` is how many. `on` names other tasks to score on, and `task_options` changes their
    options, or those of the run's own. `per_task` adds each task, with its scores.

    For a folder of seeds, the scores are means over them, and "runs" holds each one's own.
    """
    if runs := seed_runs(run):
        how = {"split": split, "tasks": tasks, "on": on, "task_options": task_options}
        how |= {"count": count, "stages": stages, "seed": seed, "checkpoint": checkpoint}
        how |= {"deterministic": deterministic, "workers": workers, "device": device, "ray": ray}
        return _over_seeds(runs, how, per_task)
    if not isinstance(tasks, TaskDistribution | None):
        tasks, count = None, tasks
    count = convert("tasks", count, TaskCount | None)
    stages = convert("stages", stages, Stages | None)
    split, seed = convert("split", split, Split), convert("seed", seed, Natural)
    directory = RunDir.open(run)
    checkpoint = checkpoint or directory.default_checkpoint()
    weights = directory.load(checkpoint)
    if on is not None and tasks is not None:
        raise UsageError("on and tasks both give the tasks to score on; give only one")
    tasks = other_tasks(directory, tasks if on is None else on, task_options)
    setup = stored_setup(directory, tasks, workers=workers, device=device)
    weights.restore(setup.agent)
    stages = stages or setup.agent.stages
    with stoppable(), experiment_class(setup.tasks.paradigm).open(setup, ray) as experiment:
        count = count or experiment.default_count(split)
        sizes.limit_scoring(setup.tasks, count, stages, "tasks or stages")
        drawn, fingerprint = setup.tasks.sample(count, split, seed), experiment.fingerprint()
        with isolated(seed, "evaluation"):
            scores, details = experiment.evaluate(Request(drawn, stages, seed, deterministic))

    distribution, own = setup.to_layer()["tasks"], identity_of(directory, None if tasks else setup)
    scored = identity_in(distribution, fingerprint)
    own_tasks, reason = own.compare(scored)
    if own_tasks is None:
        log.warning(f"These tasks cannot be told apart from the run's own: {reason}.")
    on_training_split = split == "train" and own_tasks is not False
    result = {
        "agent": setup.agent_name,
        "run_seed": setup.run.seed,
        "distribution": distribution,
        "trained_on": own.label,
        "scored_on": scored.label,
        "own_tasks": own_tasks,
        "split": split,
        "seed": seed,
        "checkpoint": checkpoint,
        "train_steps": weights.position.steps,
        "training_stages": setup.agent.stages,
        "deterministic": deterministic,
        "held_out": not on_training_split and _held_out(directory, setup, drawn, own_tasks),
        "tasks": count,
        "distinct_tasks": _distinct(drawn),
        **scores,
    }
    full: dict[str, Any] = as_json(result | details)
    try:
        directory.save_evaluation(full | {"fingerprint": fingerprint and vars(fingerprint)})
    except RunError as error:
        log.warning(f"The scores were not saved: {error}")
    if not per_task:
        return {key: full[key] for key in result}
    full["per_task"]["task"] = json.loads(json.dumps(drawn, default=_plain, skipkeys=True))
    return full


def _over_seeds(runs: Mapping[int, RunDir], how: dict[str, Any], per_task: bool) -> dict[str, Any]:
    begun = {seed: run for seed, run in runs.items() if run.has_checkpoint()}
    if not begun:
        raise UsageError(f"no seed in {runs[min(runs)].path.parent} has begun; resume them first")
    for seed in runs.keys() - begun:
        log.warning(f"Seed {seed} has not begun, and is left out.")
    settings = [_settings(merge([run.config()])) for run in begun.values()]
    for seed, theirs in zip(begun, settings, strict=True):
        for name in (k for k in theirs | settings[0] if theirs.get(k) != settings[0].get(k)):
            raise UsageError(
                f"seeds {min(begun)} and {seed} differ in {name}, so their scores cannot be "
                "pooled; `metarl report` compares them"
            )
    results = [evaluate(run.path, per_task=True, **how) for run in begun.values()]
    return pooled(results, per_task)


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    return settings_of(config) | {f"tasks.{name}": value for name, value in config["tasks"].items()}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _distinct(tasks: Sequence[Task]) -> int | None:
    """How many differ, where they come from a pool so small that they repeat."""
    digests = task_digests(tasks[:POOL_CHECKED])
    distinct = len(np.unique(digests))
    complete = len(tasks) <= POOL_CHECKED or distinct <= POOL_CHECKED / 10
    return distinct if complete and digests.all() and distinct < len(tasks) else None


def _held_out(
    run: RunDir, setup: Setup, tasks: Sequence[Task], own_tasks: bool | None
) -> bool | None:
    """Whether none of the tasks was trained on, or None if that cannot be known."""
    by_itself = _held_out_from_its_own_training(run, setup, tasks, own_tasks)
    if by_itself is False or not run.inherited_tasks_file.exists():
        return by_itself
    classes = setup.tasks._classes_in(tasks)
    compared = tasks[:POOL_CHECKED] if classes is None else trained_tasks.classes_as_tasks(classes)
    return (
        trained_tasks.are_held_out(compared, trained_tasks.read(run.inherited_tasks_file))
        and by_itself
    )


def _held_out_from_its_own_training(
    run: RunDir, setup: Setup, tasks: Sequence[Task], own_tasks: bool | None
) -> bool | None:
    if (classes := setup.tasks._classes_in(tasks)) is not None:
        # A folder of classes may have changed since the run was trained.
        return classes.isdisjoint(run.problem().groups)
    if run.trained_tasks_file.exists():
        return trained_tasks.are_held_out(tasks, trained_tasks.read(run.trained_tasks_file))
    own = identity_of(run)
    if not (own.built_in or (own_tasks and not own.fingerprint)):
        return None
    trained_on = setup.tasks if own_tasks else registry.make_tasks(own.found_as, **own.options)
    pool = trained_tasks.training_pool(trained_on)
    return trained_tasks.are_held_out(tasks[: trained_tasks.POOL_DRAWS], pool)
