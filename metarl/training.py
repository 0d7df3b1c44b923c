"""`metarl train` and `metarl resume`."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import registry
from .agent import Agent
from .checkpoint import Checkpoint, Position
from .config import Setup, read_layer, resolve
from .errors import UsageError
from .experiment import RlExperiment
from .hardware import usable_cores
from .launch import on_its_own_tasks, open_sampler, stored_setup
from .loop import Loop
from .run_dir import PathLike, RunDir
from .sampler import Sampler
from .tasks import TaskDistribution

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
    setup = resolve(layers, None if isinstance(tasks, str) else tasks)
    names = (setup.agent_name, setup.tasks.name or "custom", f"seed{setup.run.seed}")
    with open_sampler(setup, ray) as sampler:
        run = RunDir.claim(*names) if out is None else RunDir(out)
        with run.writing():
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
        if not on_its_own_tasks(setup, directory):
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
