"""`metarl train` and `metarl resume`."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from metarl.core.errors import UsageError, exit_is_failure
from metarl.core.learner import Learner
from metarl.core.options import convert
from metarl.run import registry, sizes, trained_tasks
from metarl.run.checkpoint import Checkpoint, Position
from metarl.run.config import Layer, Setup, identity_in, merge, resolve
from metarl.run.files import PathLike, read_toml
from metarl.run.run_dir import RunDir
from metarl.run.stored import identity_of, stored_setup
from metarl.run.warm_start import WarmStart
from metarl.tasks import TaskDistribution
from metarl.tasks.identity import Identity
from metarl.training.callbacks import Callback, checked_callbacks
from metarl.training.experiment import Experiment, place_learner
from metarl.training.loop import Loop
from metarl.training.signals import stoppable

from .paradigms import experiment_class

log = logging.getLogger("metarl")


@exit_is_failure()
def train(
    agent: str | type[Learner[Any]] | None = None,
    tasks: str | TaskDistribution | None = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    agent_options: Mapping[str, Any] | None = None,
    task_options: Mapping[str, Any] | None = None,
    ray: str | None = None,
    callbacks: Iterable[Callback] = (),
    **run_options: Any,
) -> Path:
    """Train an agent, and return the run's directory.

    `run_options` are `seed`, `steps`, `minutes`, `first_horizon`, `jobs`, `workers`, `device`,
    `validations`, `validation_tasks` and `start_from`. Arguments override the `config` file, which
    overrides any preset. Each of `callbacks` is called with the steps and the metrics of every
    logged point, and stops the run by returning True.
    """
    callbacks = checked_callbacks(callbacks)
    if isinstance(agent, type):
        agent = registry.register_agent(agent)
    if out is not None:
        RunDir(out).require_empty()
    layers: list[Layer] = [
        read_toml(Path(config)) if config else {},
        {"agent": agent, "tasks": tasks if isinstance(tasks, str) else None},
        {"agent": agent_options, "tasks": task_options, **run_options},
    ]
    start_from = convert("start_from", merge(layers).get("start_from"), str | None)
    source = None if start_from is None else WarmStart.read(start_from)
    with new_experiment(layers, None if isinstance(tasks, str) else tasks, ray, source) as opened:
        setup, experiment = opened
        title = setup.tasks.name or setup.tasks.found_as or "custom"
        fingerprint = experiment.fingerprint()
        inherited = source.trained_tasks() if source else None
        names = setup.agent_name, title, f"seed{setup.run.seed}"
        run = RunDir.claim(*names) if out is None else RunDir(out)
        with run.writing():
            run.require_empty()  # again, now that no one else can write there
            run.clear()
            run.write_manifest(setup.agent.problem, fingerprint)
            if fingerprint:
                pool = trained_tasks.training_pool(setup.tasks)
                trained_tasks.append(run.trained_tasks_file, pool)
            if inherited is not None:
                trained_tasks.append(run.inherited_tasks_file, inherited)
                run.save("latest", Checkpoint.of(setup.agent, Position()))
            run.write_config(setup.to_layer())
            try:
                _train(setup, experiment, run, Position(), callbacks)
            except Exception:
                # The first batch only measures scales, so until the second nothing is learned.
                if not _saved_iterations(run) > 1:
                    run.clear()
                raise
    return run.path


@contextmanager
def new_experiment(
    layers: list[Layer],
    tasks: TaskDistribution | None,
    ray: str | None,
    source: WarmStart | None = None,
) -> Iterator[tuple[Setup, Experiment]]:
    """Settings are checked before any environment runs, and settled once a few episodes have."""

    def resolved(sparse_rewards: bool) -> Setup:
        origin = source.origin if source else None
        setup = resolve(layers, tasks, sparse_rewards=sparse_rewards, origin=origin)
        if source:
            source.load_into(setup.agent)
        return setup

    setup = resolved(sparse_rewards=False)
    with _open(setup, ray, Position()) as experiment:
        if experiment.finds_sparse_rewards():
            setup = resolved(sparse_rewards=True)
            place_learner(setup)
            experiment.learner = setup.agent
        yield setup, experiment


@exit_is_failure()
def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    tasks: TaskDistribution | None = None,
    workers: int | None = None,
    device: str | None = None,
    ray: str | None = None,
    callbacks: Iterable[Callback] = (),
) -> Path:
    """Continue a run. `steps` or `minutes` is its new total budget."""
    directory, callbacks = RunDir.open(run), checked_callbacks(callbacks)
    with directory.writing():
        budget = {"steps": steps, "minutes": minutes}
        setup = stored_setup(directory, tasks, **budget, workers=workers, device=device)
        latest, config = _latest(directory, setup), directory.config()
        done = latest.position
        if setup.run.steps != config.get("steps") and (setup.run.steps or math.inf) <= done.steps:
            raise UsageError(
                f"steps is the new total, and the run has already taken {done.steps:,}"
            )
        if setup.run.minutes != config.get("minutes") and _seconds_left(setup, done) <= 0:
            raise UsageError(
                f"minutes is the new total, and the run has already taken {done.seconds / 60:.3g}"
            )
        with _open(setup, ray, done) as experiment:
            latest.restore(setup.agent)
            if setup.agent.replay_store is not None:
                directory.replay.load(setup.agent.replay_store, end=done.replay_steps[1])
            _require_its_own_tasks(
                identity_of(directory, None if tasks else setup), setup, experiment
            )
            directory.update_manifest(directory.manifest())  # in today's format
            if steps is not None or minutes is not None:
                new = {key: getattr(setup.run, key) for key in budget if budget[key] is not None}
                directory.write_config(new | {k: v for k, v in config.items() if k not in budget})
            _train(setup, experiment, directory, done, callbacks)
    return directory.path


def _latest(run: RunDir, setup: Setup) -> Checkpoint:
    if run.checkpoint_file("latest").exists():
        return run.load("latest")
    if run.has_progress() or setup.run.start_from:
        raise UsageError(
            f"{run.path} has lost latest.safetensors, and starting over would overwrite the rest; "
            "restore it, or copy best.safetensors to that name to continue from there"
        )
    return Checkpoint.of(setup.agent, Position())


def _saved_iterations(run: RunDir) -> int:
    return run.load("latest").position.iteration if run.checkpoint_file("latest").exists() else 0


def _require_its_own_tasks(own: Identity, setup: Setup, experiment: Experiment) -> None:
    same, reason = own.compare(identity_in(setup.to_layer()["tasks"], experiment.fingerprint()))
    if same is False:
        way_out = " (to go on regardless, delete the fingerprint in run.json)" * bool(
            own.fingerprint
        )
        raise UsageError(f"these tasks are not the run's own, {own.label}: {reason}{way_out}")
    if same is None:
        log.warning(f"These tasks cannot be told apart from the run's own: {reason}.")


def _seconds_left(setup: Setup, done: Position) -> float:
    return 60 * (setup.run.minutes or math.inf) - done.seconds - done.validation_seconds


@contextmanager
def _open(setup: Setup, ray: str | None, done: Position) -> Iterator[Experiment]:
    options = setup.run
    if setup.agent.trainable and not (options.steps or options.minutes):
        raise UsageError("the run has no budget, and would never end: give steps or minutes")
    if setup.agent.trainable and options.validations:
        setting = "validation_tasks, or the size of a task"
        sizes.limit_scoring(setup.tasks, options.validation_tasks, setup.agent.stages, setting)
    opened = experiment_class(setup.tasks.paradigm).open(
        setup, ray, True, _seconds_left(setup, done)
    )
    with stoppable(), opened as experiment:
        yield experiment


def _train(
    setup: Setup,
    experiment: Experiment,
    run: RunDir,
    start: Position,
    callbacks: Sequence[Callback],
) -> None:
    if not setup.agent.trainable:
        run.save("latest", Checkpoint.of(setup.agent, start))
        return
    log.info(f"Training in {run.path}")
    Loop(experiment, setup.run, run, start, callbacks).train()
