"""`metarl eval`."""

import logging
from typing import Any

from . import registry
from .config import Setup, TaskCount, build_agent
from .errors import RunError
from .evaluation import score_tasks
from .launch import as_json, on_its_own_tasks, open_sampler, stored_setup
from .options import Count, Natural, convert
from .problem import TaskBatch
from .run_dir import PathLike, RunDir, Which
from .summary import figures, held_out, summarise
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
    agent, distribution = setup.agent, setup.tasks
    weights.restore(agent)
    stages = stages or agent.stages

    with open_sampler(setup, ray) as sampler:
        sampler.seed(seed, "evaluation")
        drawn = TaskBatch.sample(distribution, count or _default_count(setup, split), split, seed)
        scores = score_tasks(agent, sampler, drawn, stages, deterministic)
        diverged = sampler.tally.diverged
        random = build_agent(registry.agent_class("random"), {}, agent.problem, seed)
        chance = score_tasks(random, sampler, drawn, stages=1)

    result = {
        "agent": setup.agent_name,
        "distribution": setup.to_layer()["tasks"],
        "split": split,
        "held_out": split != "train" and held_out(distribution, drawn.tasks),
        "tasks": len(drawn),
        "seed": seed,
        "checkpoint": checkpoint,
        "train_steps": weights.position.steps,
        "training_stages": agent.stages,
        "deterministic": deterministic,
        **summarise(scores, drawn.groups, agent.episodes_per_stage),
        "random": figures(chance.returns[:, 0].numpy(), chance.success[:, 0].numpy()),
        "diverged_episodes": diverged,
    }
    by_task = {
        "class": drawn.groups,
        "return": scores.returns.tolist(),
        "success": scores.success.tolist(),
    }
    full = as_json(result | {"per_task": by_task})
    try:
        if on_its_own_tasks(setup, directory):  # reports take what is stored for the run's score
            directory.save_evaluation(full)
    except RunError as error:
        log.warning(f"The scores were not saved: {error}")
    return full if per_task else {key: full[key] for key in result}


def _default_count(setup: Setup, split: Split) -> int:
    if setup.tasks.cheap:
        return 1000
    classes = len({setup.tasks.group(task) for task in setup.tasks.sample(100, split)})
    return classes * max(50 if classes <= 5 else 10, 100 // classes)
