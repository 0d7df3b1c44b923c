"""The training loop. It knows budgets, logs, validation and checkpoints, but no algorithm."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from .checkpoint import Checkpoint, Position
from .config import RunOptions
from .errors import RunError
from .experiment import Experiment
from .history import History
from .progress import progress_bar
from .run_dir import RunDir

LOG_POINTS = 200  # metrics are averaged into at most this many points over the budget
CHECKPOINT_SECONDS = 30


class Terminated(SystemExit):
    """SIGTERM, as an exception, so that it stops a run as gently as Ctrl-C does."""


class Loop:
    def __init__(self, experiment: Experiment, options: RunOptions, run: RunDir) -> None:
        self.experiment, self.options, self.run = experiment, options, run
        if run.checkpoint_file("latest").exists():
            self.good = run.load("latest")  # the state after the last complete iteration
            self.good.restore(experiment.learner)
        else:
            self.good = Checkpoint.of(experiment.learner, Position())
            run.save("latest", self.good)

    def progress(self, position: Position) -> float:
        steps, minutes = self.options.steps, self.options.minutes
        by_steps = position.steps / steps if steps else 0.0
        # Leave time for the last validation.
        seconds = position.seconds + position.validation_seconds
        return min(max(by_steps, seconds / (60 * minutes) if minutes else 0.0), 1.0)

    def train(self) -> None:
        try:
            with (
                _sigterm_raises(),
                closing(History(self.run.path, self.good.position.history_rows)) as history,
            ):
                try:
                    self._train(history)
                finally:
                    history.sync()
                    self.run.save("latest", self.good)
        except OSError as error:
            raise RunError(f"{error}; {self.run.path} keeps its last good checkpoint") from error

    def _train(self, history: History) -> None:
        first = position = self.good.position
        started = saved = time.monotonic()
        progress = self.progress(position)
        with progress_bar() as show:
            while progress < 1:
                steps, metrics = self.experiment.train_step(position.iteration, progress)
                if broken := [tag for tag, value in metrics.items() if not math.isfinite(value)]:
                    raise RunError(
                        f"{broken[0]} is {metrics[broken[0]]} after {position.steps:,} steps; "
                        f"{self.run.path} keeps its last good checkpoint"
                    )
                elapsed = time.monotonic() - started
                position = replace(
                    position,
                    iteration=position.iteration + 1,
                    steps=position.steps + steps,
                    seconds=first.seconds + elapsed,
                    unlogged=_accumulate(position.unlogged, metrics),
                )
                before, progress = progress, max(progress, self.progress(position))
                validating = _crossed(before, progress, self.options.validations)
                if validating or _crossed(before, progress, LOG_POINTS):
                    position = self._log(position, history, validating)
                self.good = Checkpoint.of(self.experiment.learner, position)
                if validating or time.monotonic() - saved > CHECKPOINT_SECONDS:
                    history.sync()
                    self.run.save("latest", self.good)
                    saved = time.monotonic()

                pace = elapsed / max(progress - self.progress(first), 1e-9)
                speed = (position.steps - first.steps) / elapsed
                show(progress, self.experiment.headline(metrics), speed, pace * (1 - progress))

    def _log(self, position: Position, history: History, validating: bool) -> Position:
        metrics = {tag: total / count for tag, (total, count) in position.unlogged.items()}
        position = replace(position, unlogged={}, history_rows=history.rows + 1)
        if validating:
            start = time.monotonic()
            score, validation = self.experiment.validate()
            took = time.monotonic() - start
            metrics |= validation | {"time/validation_seconds": took}
            position = replace(position, seconds=position.seconds + took, validation_seconds=took)
            if position.best_score is None or score >= position.best_score:
                position = replace(position, best_score=score)
                self.run.save("best", Checkpoint.of(self.experiment.learner, position))
        history.add(position.steps, metrics)
        return position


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


@contextmanager
def _sigterm_raises() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield  # only the main thread may handle signals
        return

    def terminate(*_: Any) -> None:
        raise Terminated(128 + signal.SIGTERM)

    previous = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
