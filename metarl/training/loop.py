"""The training loop. It knows budgets, logs, validation and checkpoints, but no algorithm."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from metarl.core.errors import RunError
from metarl.core.isolation import isolated
from metarl.core.learner import require_current_optimisers
from metarl.run import trained_tasks
from metarl.run.checkpoint import Checkpoint, Position
from metarl.run.config import RunOptions
from metarl.run.history import History
from metarl.run.run_dir import RunDir
from metarl.tasks.digests import task_digests

from .callbacks import Callback, any_stops
from .experiment import Experiment, Iteration
from .progress import Show, Status
from .selection import beats, mean_scores

LOG_POINTS = 200  # metrics are averaged into at most this many points over the budget
CHECKPOINT_SECONDS = 30


@dataclass(frozen=True)
class Watch:
    """Who follows a run, and for how long."""

    show: Show
    callbacks: Sequence[Callback] = ()
    until: float = 1.0  # the share of its budget at which it pauses


class Loop:
    def __init__(
        self,
        experiment: Experiment,
        options: RunOptions,
        run: RunDir,
        start: Position,
        watch: Watch,
    ) -> None:
        self.watch = watch
        self.experiment, self.options, self.run = experiment, options, run
        self.good = Checkpoint.of(experiment.learner, start)  # after the last complete iteration
        has_best = run.checkpoint_file("best").exists()
        self.best_task_scores = run.load("best").position.task_scores if has_best else None

    def progress(self, position: Position) -> float:
        steps, minutes = self.options.steps, self.options.minutes
        by_steps = position.steps / steps if steps else 0.0
        # Leave time for the last validation.
        seconds = position.seconds + position.validation_seconds
        return min(max(by_steps, seconds / (60 * minutes) if minutes else 0.0), 1.0)

    def train(self) -> None:
        try:
            steps, settings = self.good.position.steps, self.run.config()
            with closing(History(self.run.path, steps, settings)) as history:
                self.run.save("latest", self.good)
                try:
                    self._train(history)
                finally:
                    self._save(history)
        except OSError as error:
            raise RunError(f"{error}; {self.run.path} keeps its last good checkpoint") from error

    def _train(self, history: History) -> None:
        first = position = self.good.position
        started = saved = time.monotonic()
        progress = self.progress(position)
        while progress < self.watch.until:
            steps, metrics, _ = self._iterate(position, progress)
            elapsed = time.monotonic() - started
            position = replace(
                position,
                iteration=position.iteration + 1,
                steps=position.steps + steps,
                seconds=first.seconds + elapsed,
                unlogged=_accumulate(position.unlogged, metrics),
            )
            before, progress = progress, max(progress, self.progress(position))
            if _crossed(before, progress, 10):
                require_current_optimisers(self.experiment.learner)
            validating = _crossed(before, progress, self.options.validations)
            logged = None
            if validating or _crossed(before, progress, LOG_POINTS):
                position, logged = self._log(position, history, validating)
            self.good = Checkpoint.of(self.experiment.learner, position)
            if validating or time.monotonic() - saved > CHECKPOINT_SECONDS:
                self._save(history)
                saved = time.monotonic()

            pace = elapsed / max(progress - self.progress(first), 1e-9)
            speed = (position.steps - first.steps) / elapsed
            headline = self.experiment.headline(metrics)
            self.watch.show(
                Status(progress, position.steps, headline, speed, pace * (1 - progress))
            )
            if logged is not None and any_stops(self.watch.callbacks, position.steps, logged):
                break

    def _save(self, history: History) -> None:
        history.sync()
        self.run.save("latest", self.good)
        if (store := self.experiment.learner.replay_store) is not None:
            store.unsaved = ()

    def _iterate(self, position: Position, progress: float) -> Iteration:
        with isolated(self.options.seed, "learner", position.iteration):
            done = self.experiment.train_step(position.iteration, progress)
        for tag, value in done.metrics.items():
            if not math.isfinite(value):
                raise RunError(
                    f"{tag} is {value} after {position.steps:,} steps; "
                    "any last good checkpoint is kept"
                )
        if self.run.trained_tasks_file.exists():
            trained_tasks.append(self.run.trained_tasks_file, task_digests(done.tasks))
        return done

    def _log(
        self, position: Position, history: History, validating: bool
    ) -> tuple[Position, dict[str, float]]:
        metrics = {tag: total / count for tag, (total, count) in position.unlogged.items()}
        position = replace(position, unlogged={})
        if validating:
            position, validation = self._validate(position)
            metrics |= validation
        history.add(position.steps, metrics)
        return position, metrics

    def _validate(self, position: Position) -> tuple[Position, dict[str, float]]:
        start = time.monotonic()
        with isolated(self.options.seed, "validation"):
            task_scores, metrics = self.experiment.validate()
        took = time.monotonic() - start
        position = replace(
            position,
            seconds=position.seconds + took,
            validation_seconds=took,
            validations=position.validations + 1,
            best_wins=False,
        )
        score = mean_scores(task_scores)
        if position.best_score is None or score >= position.best_score:
            position, self.best_task_scores = (
                replace(position, best_score=score),
                task_scores.tolist(),
            )
            best = replace(position, task_scores=self.best_task_scores)
            self.run.save("best", Checkpoint.of(self.experiment.learner, best))
        elif np.shape(self.best_task_scores or ()) == task_scores.shape:
            wins = beats(np.array(self.best_task_scores), task_scores, position.validations - 1)
            position = replace(position, best_wins=wins)
        return position, metrics | {"time/validation_seconds": took}


def _crossed(before: float, after: float, marks: int) -> bool:
    """Whether progress passed one of `marks` even marks. The start counts as one."""
    return marks > 0 and (before == 0 or int(after * marks) > int(before * marks))


def _accumulate(
    sums: dict[str, tuple[float, int]], metrics: dict[str, float]
) -> dict[str, tuple[float, int]]:
    sums = dict(sums)
    for tag, value in metrics.items():
        total, count = sums.get(tag, (0.0, 0))
        sums[tag] = (total + value, count + 1)
    return sums
