"""`metarl train` and `metarl resume`."""

import logging
import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from . import registry
from .agent import Learner
from .checkpoint import Checkpoint, Position
from .config import Setup, read_layer, resolve
from .errors import UsageError
from .experiment import Experiment
from .launch import on_its_own_tasks, stored_setup
from .loop import Loop
from .run_dir import PathLike, RunDir
from .tasks import TaskDistribution

log = logging.getLogger("metarl")


def train(
    agent: str | type[Learner[Any]] | None = None,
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

    `run_options` are `seed`, `steps`, `minutes`, `first_horizon`, `jobs`, `workers`, `device`,
    `validations` and `validation_tasks`. Arguments override the `config` file, which overrides
    any preset.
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
    with _open(setup, ray) as experiment:
        run = RunDir.claim(*names) if out is None else RunDir(out)
        with run.writing():
            run.require_empty()  # again, now that no one else can write there
            run.create(setup.to_layer(), {"problem": setup.agent.problem.to_json()})
            _train(setup, experiment, run)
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
        with _open(setup, ray) as experiment:
            if steps is not None or minutes is not None:
                new = {key: getattr(setup.run, key) for key in budget if budget[key] is not None}
                directory.write_config(new | {k: v for k, v in config.items() if k not in budget})
            _train(setup, experiment, directory)
    return directory.path


def _open(setup: Setup, ray: str | None) -> AbstractContextManager[Experiment]:
    return registry.experiment_class(setup.tasks.paradigm).open(setup, ray, training=True)


def _train(setup: Setup, experiment: Experiment, run: RunDir) -> None:
    if not setup.agent.trainable:
        run.save("latest", Checkpoint.of(setup.agent, Position()))
        return
    log.info(f"Training in {run.path}")
    Loop(experiment, setup.run, run).train()
