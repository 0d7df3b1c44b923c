"""`train`, `resume` and `evaluate`: the Python twins of the commands."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from . import registry
from .agent import Agent
from .checkpoint import Checkpoint, Position
from .config import AN_OBJECT, RunOptions, Setup, build_agent, merge, read_layer, resolve
from .errors import RunError, UsageError
from .evaluation import score_tasks
from .experiment import RlExperiment
from .hardware import keep_freed_memory, one_torch_thread, pick_device, usable_cores
from .loop import Loop
from .options import Count, Natural, convert
from .pools import Pool, RayPool, WorkerPool
from .run_dir import PathLike, RunDir, Which
from .sampler import Sampler
from .tasks import Split, TaskDistribution

log = logging.getLogger("metarl")


def train(
    agent: str | type[Agent[Any]] | None = None,
    tasks: str | TaskDistribution | None = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    agent_options: Mapping[str, Any] | None = None,
    task_options: Mapping[str, Any] | None = None,
    ray: str | None = None,
    **run_options: Any,
) -> Path:
    """Train an agent, and return the run's directory.

    `run_options` are `seed`, `steps`, `minutes`, `jobs`, `workers`, `device`, `validations` and
    `validation_tasks`. Arguments override the `config` file, which overrides any preset.
    """
    if isinstance(agent, type):
        agent = registry.register_agent(agent)
    if out is not None:
        RunDir(out).require_empty()
    layers = [
        read_layer(Path(config)) if config else {},
        {"agent": agent, "tasks": tasks if isinstance(tasks, str) else None},
        {"agent": agent_options, "tasks": task_options, **run_options},
    ]
    setup = resolve(layers, None if isinstance(tasks, str) else _distribution(tasks))
    names = (setup.agent_name, setup.tasks.name or "custom", f"seed{setup.run.seed}")
    run = RunDir.unused(*names) if out is None else RunDir(out)
    with open_sampler(setup, ray) as sampler, run.writing():
        run.require_empty()  # again, now that no one else can write there
        run.create(setup.to_layer(), {"problem": sampler.problem.to_json()})
        _train(setup, sampler, run, local=ray is None)
    return run.path


def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    tasks: TaskDistribution | None = None,
    workers: int | None = None,
    device: str | None = None,
    ray: str | None = None,
) -> Path:
    """Continue a run. `steps` or `minutes` is its new total budget."""
    directory = RunDir.open(run)
    with directory.writing():
        budget = {"steps": steps, "minutes": minutes}
        setup = stored_setup(directory, tasks, **budget, workers=workers, device=device)
        config = directory.config()
        if not _on_its_own_tasks(setup, directory):
            raise UsageError(f"these tasks are not the run's own, which are {config['tasks']}")
        if directory.checkpoint_file("latest").exists():
            latest = directory.load("latest")
            latest.restore(setup.agent)  # so that a misfit is found before anything is written
            done = latest.position.steps
            if setup.run.steps != config.get("steps") and (setup.run.steps or math.inf) <= done:
                raise UsageError(f"steps is the new total, and the run has already taken {done:,}")
        with open_sampler(setup, ray) as sampler:
            if steps is not None or minutes is not None:
                new = {key: getattr(setup.run, key) for key in budget if budget[key] is not None}
                directory.write_config(new | {k: v for k, v in config.items() if k not in budget})
            _train(setup, sampler, directory, local=ray is None)
    return directory.path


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
    from .summary import figures, held_out, summarise

    if not isinstance(tasks, TaskDistribution | None):
        tasks, count = None, tasks
    count, stages = convert("tasks", count, Count | None), convert("stages", stages, Count | None)
    split, seed = convert("split", split, Split), convert("seed", seed, Natural)
    directory = RunDir.open(run)
    weights = directory.load(checkpoint)
    setup = stored_setup(directory, tasks, workers=workers, device=device)
    agent, distribution = setup.agent, setup.tasks
    weights.restore(agent)
    stages = stages or agent.stages

    with open_sampler(setup, ray) as sampler:
        sampler.seed(seed, "evaluation")
        drawn = sampler.draw_tasks(count or _default_count(setup, split), split)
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
    full = _as_json(result | {"per_task": by_task})
    try:
        if _on_its_own_tasks(setup, directory):  # reports take what is stored for the run's score
            directory.save_evaluation(full)
    except RunError as error:
        log.warning(f"The scores were not saved: {error}")
    return full if per_task else {key: full[key] for key in result}


def stored_setup(run: RunDir, tasks: TaskDistribution | None, **changes: Any) -> Setup:
    """The run as it was set up. `tasks`, if given, replace its own, options and all."""
    config = run.config()
    if tasks is not None:
        config.pop("tasks", None)
    if config.get("device") == "cuda":
        config["device"] = "auto"  # the run may have moved to a machine without a GPU
    setup = resolve([config, changes], _distribution(tasks), stored=True)
    then, now = run.problem(), setup.agent.problem
    for part in ("observation_space", "action_space"):
        if (before := getattr(then, part)) != (after := getattr(now, part)):
            raise UsageError(f"the run's {part} was {before}, but these tasks have {after}")
    return setup


def _distribution(tasks: Any) -> TaskDistribution | None:
    if not isinstance(tasks, TaskDistribution | None):
        raise UsageError(f"tasks must be a name, a metarl.GymTasks or the like, not {tasks!r}")
    return tasks


def _on_its_own_tasks(setup: Setup, run: RunDir) -> bool:
    """For a run trained on an object, that has to be taken on trust."""
    own, given = merge([run.config()])["tasks"], _as_json(setup.to_layer()["tasks"])
    if given["name"] == AN_OBJECT and ":" in own["name"]:
        return True  # presumably the very object that the run names
    return bool(own["name"] == AN_OBJECT or own.items() <= given.items())


def _as_json(value: Any) -> dict[str, Any]:
    """With lists for tuples, and None for NaN."""
    return msgspec.json.decode(msgspec.json.encode(value), type=dict[str, Any])


@contextmanager
def open_sampler(setup: Setup, ray: str | None = None) -> Iterator[Sampler]:
    """A sampler with its workers running, and the agent on its device."""
    options = setup.run
    keep_freed_memory()
    setup.agent.to(pick_device(options.device))
    with closing(_pool(options, ray)) as pool, one_torch_thread():
        yield Sampler(setup.tasks, pool, options.jobs)


def _pool(options: RunOptions, ray: str | None) -> Pool:
    if ray is not None:
        return RayPool(ray)
    workers = options.workers
    if workers is None:
        workers = usable_cores() if options.jobs > 1 and usable_cores() > 1 else 0
    return WorkerPool(min(workers, options.jobs)) if workers else Pool()


def _train(setup: Setup, sampler: Sampler, run: RunDir, local: bool) -> None:
    if not setup.agent.trainable:
        run.save("latest", Checkpoint.of(setup.agent, Position()))
        return
    options = setup.run
    wanted = usable_cores() if options.workers is None else options.workers
    if local and options.jobs < wanted and (options.workers or not setup.tasks.cheap):
        log.warning(
            f"Rollouts use {options.jobs} of {wanted} cores. A new run with --jobs {wanted} "
            "would use them all."
        )
    log.info(f"Training in {run.path}")
    Loop(RlExperiment(setup.agent, sampler, options), options, run).train()


def _default_count(setup: Setup, split: Split) -> int:
    if setup.tasks.cheap:
        return 1000
    classes = len({setup.tasks.group(task) for task in setup.tasks.sample(100, split)})
    return classes * max(50 if classes <= 5 else 10, 100 // classes)
