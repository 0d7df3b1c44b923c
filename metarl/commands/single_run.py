"""Setting one run up, and training it in this process."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from metarl.core.errors import UsageError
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
from metarl.tasks.identity import Fingerprint, Identity
from metarl.training.experiment import Experiment, place_learner
from metarl.training.loop import Loop, Watch
from metarl.training.signals import stoppable

from .paradigms import experiment_class

log = logging.getLogger("metarl")


@dataclass(frozen=True)
class Plan:
    """What a caller asked to train."""

    layers: list[Layer]
    tasks: TaskDistribution | None = None  # if they were given as an object
    source: WarmStart | None = None

    @classmethod
    def of(
        cls,
        agent: str | type[Learner[Any]] | None,
        tasks: str | TaskDistribution | None,
        config: PathLike | None,
        settings: Layer,
    ) -> Self:
        if isinstance(agent, type):
            agent = registry.register_agent(agent)
        named = {"agent": agent, "tasks": tasks if isinstance(tasks, str) else None}
        layers: list[Layer] = [read_toml(Path(config)) if config else {}, named, settings]
        start_from = convert("start_from", merge(layers).get("start_from"), str | None)
        source = None if start_from is None else WarmStart.read(start_from)
        return cls(layers, None if isinstance(tasks, str) else tasks, source)

    def setup(self, sparse_rewards: bool, *more: Layer) -> Setup:
        origin = self.source.origin if self.source else None
        layers = [*self.layers, *more]
        setup = resolve(layers, self.tasks, sparse_rewards=sparse_rewards, origin=origin)
        if self.source:
            self.source.load_into(setup.agent)
        return setup

    @contextmanager
    def opened(self, ray: str | None, *more: Layer) -> Iterator[tuple[Setup, Experiment]]:
        """Settings are checked before any environment runs, and settled once one has."""
        setup = self.setup(False, *more)
        with _open(setup, ray, Position()) as experiment:
            if experiment.finds_sparse_rewards():
                setup = self.setup(True, *more)
                place_learner(setup)
                experiment.learner = setup.agent
            yield setup, experiment

    def write(self, run: RunDir, setup: Setup, fingerprint: Fingerprint | None) -> None:
        """A run that has yet to take its first step. The caller is `writing` to it."""
        run.require_empty()  # now that no one else can write there
        run.clear()
        run.write_manifest(setup.agent.problem, fingerprint)
        if fingerprint:
            trained_tasks.append(run.trained_tasks_file, trained_tasks.training_pool(setup.tasks))
        if self.source:
            trained_tasks.append(run.inherited_tasks_file, self.source.trained_tasks())
            run.save("latest", Checkpoint.of(setup.agent, Position()))
        run.write_config(setup.to_layer())


def folder_words(setup: Setup) -> tuple[str, str]:
    return setup.agent_name, setup.tasks.name or setup.tasks.found_as or "custom"


def start(plan: Plan, out: PathLike | None, ray: str | None, watch: Callable[[], Watch]) -> RunDir:
    with plan.opened(ray) as (setup, experiment):
        fingerprint = experiment.fingerprint()
        words = *folder_words(setup), f"seed{setup.run.seed}"
        run = RunDir.claim(*words) if out is None else RunDir(out)
        with run.writing():
            plan.write(run, setup, fingerprint)
            try:
                _train(setup, experiment, run, Position(), watch)
            except Exception:
                # The first batch only measures scales, so until the second nothing is learned.
                if not _saved_iterations(run) > 1:
                    run.clear()
                raise
    return run


def go_on(
    directory: RunDir,
    tasks: TaskDistribution | None,
    changes: Mapping[str, Any],
    ray: str | None,
    watch: Callable[[], Watch],
) -> None:
    """`changes` may give new `steps`, `minutes`, `workers` and `device`."""
    with directory.writing():
        budget = {key: changes.get(key) for key in ("steps", "minutes")}
        setup = stored_setup(directory, tasks, **changes)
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
            if any(budget.values()):
                new = {key: getattr(setup.run, key) for key in budget if budget[key] is not None}
                directory.write_config(new | {k: v for k, v in config.items() if k not in budget})
            _train(setup, experiment, directory, done, watch)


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
    setup: Setup, experiment: Experiment, run: RunDir, start: Position, watch: Callable[[], Watch]
) -> None:
    if not setup.agent.trainable:
        run.save("latest", Checkpoint.of(setup.agent, start))
        return
    log.info(f"Training in {run.path}")
    Loop(experiment, setup.run, run, start, watch()).train()
