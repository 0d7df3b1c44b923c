"""`metarl eval`."""

import logging
from typing import Any

from . import registry
from .config import TaskCount
from .errors import RunError
from .experiment import Request
from .launch import as_json, on_its_own_tasks, stored_setup
from .options import Count, Natural, convert
from .run_dir import PathLike, RunDir, Which
from .tasks import Split, TaskDistribution

log = logging.getLogger("metarl")


def evaluate(
    run: PathLike,
    *,
    split: Split = "test",
    tasks: int | TaskDistribution | None = None,
    count: int | None = None,
    stages: int | None = None,
    seed: int = 0,
    checkpoint: Which = "best",
    deterministic: bool = False,
    per_task: bool = False,
    workers: int | None = None,
    device: str | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """Score a run, and return the object that `metarl eval --json` prints.

    `tasks` is how many to score or, for a run trained on an object, that object. In that case
    `count` is how many. `per_task` adds each task's scores.
    """
    if not isinstance(tasks, TaskDistribution | None):
        tasks, count = None, tasks
    count, stages = (
        convert("tasks", count, TaskCount | None),
        convert("stages", stages, Count | None),
    )
    split, seed = convert("split", split, Split), convert("seed", seed, Natural)
    directory = RunDir.open(run)
    weights = directory.load(checkpoint)
    setup = stored_setup(directory, tasks, workers=workers, device=device)
    weights.restore(setup.agent)
    stages = stages or setup.agent.stages
    request = Request(split, count, stages, seed, deterministic, directory.problem())
    with registry.experiment_class(setup.tasks.paradigm).open(setup, ray) as experiment:
        scores, details = experiment.evaluate(request)

    result = {
        "agent": setup.agent_name,
        "distribution": setup.to_layer()["tasks"],
        "split": split,
        "seed": seed,
        "checkpoint": checkpoint,
        "train_steps": weights.position.steps,
        "training_stages": setup.agent.stages,
        "deterministic": deterministic,
        **scores,
    }
    full = as_json(result | details)
    try:
        if on_its_own_tasks(setup, directory):  # reports take what is stored for the run's score
            directory.save_evaluation(full)
    except RunError as error:
        log.warning(f"The scores were not saved: {error}")
    return full if per_task else {key: full[key] for key in result}
