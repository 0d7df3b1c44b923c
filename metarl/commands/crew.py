"""Processes that train runs side by side, each on its share of the cores."""

import math
import os
import pickle
import queue
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from metarl.core.errors import RunError, Terminated, UsageError
from metarl.core.hardware import share_of_cores, usable_cores
from metarl.core.limits import machine_memory
from metarl.run import registry
from metarl.run.run_dir import RunDir
from metarl.sampling import transport
from metarl.sampling.connections import Worker
from metarl.sampling.replica import Replica
from metarl.sampling.serving import adopt
from metarl.tasks import TaskDistribution
from metarl.training.loop import Watch
from metarl.training.progress import Status

from . import single_run
from .evaluate import evaluate

RUN_BYTES = 1e9  # roughly, so that many cores with little memory train fewer runs at once
STATUS_SECONDS = 0.5
GRACE_SECONDS = 20  # for a stopped run to save itself


@dataclass(frozen=True)
class Shift:
    """A stretch of training for a run that is already on disk."""

    run: Path
    cores: int
    until: float = 1.0
    changes: Mapping[str, Any] = field(default_factory=dict)  # as `resume` takes them
    ray: str | None = None
    reports_points: bool = False
    then_score: Mapping[str, Any] | None = None  # as `evaluate` takes them


class Point(NamedTuple):
    """A logged point. The run waits for a reply, and True stops it."""

    steps: int
    metrics: dict[str, float]


class Done(NamedTuple):
    error: str = ""
    scores: dict[str, Any] | None = None


class Event(NamedTuple):
    shift: Shift
    news: Status | Point | Done
    reply: Future[bool]


def side_by_side(runs: int) -> int:
    """How many of so many runs train at once."""
    return max(min(runs, usable_cores(), int(machine_memory() // RUN_BYTES)), 1)


class Crew:
    def __init__(self, size: int) -> None:
        """Its processes start at once, so they load their libraries while the caller prepares."""
        self.size, self.cores_each = size, max(usable_cores() // size, 1)
        self._idle, self._busy = [Worker() for _ in range(size)], set[Worker]()
        self._threads = ThreadPoolExecutor(size)
        self._events: queue.SimpleQueue[tuple[Worker, Event]] = queue.SimpleQueue()
        self._closing: Future[bool] = Future()

    def brief(self, tasks: TaskDistribution | None) -> None:
        """Give the runs what their files cannot: tasks and agents that are Python objects."""
        self._replica = pickle.dumps(Replica.of((tasks, registry.given_agents)))

    @property
    def has_room(self) -> bool:
        return bool(self._idle)

    @property
    def at_work(self) -> int:
        return len(self._busy)

    def assign(self, shift: Shift) -> None:
        worker = self._idle.pop()
        self._busy.add(worker)
        self._threads.submit(self._follow, worker, shift)

    def events(self) -> Iterator[Event]:
        """Until no run is at work. A `Point` whose reply is not set gets False."""
        while self._busy:
            try:
                worker, event = self._events.get(timeout=1)
            except queue.Empty:
                continue  # in short waits, between which signals are handled
            if isinstance(event.news, Done):
                self._busy.remove(worker)
                alive = worker.process.poll() is None
                self._idle.append(worker if alive else Worker())
            yield event
            if not event.reply.done():
                event.reply.set_result(False)

    def close(self) -> None:
        """Runs at work stop as they do on SIGTERM, with their last iteration saved."""
        self._closing.set_result(True)
        for worker in self._busy:
            worker.process.terminate()
        try:
            for worker in self._busy:
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(GRACE_SECONDS)
        finally:
            for worker in (*self._idle, *self._busy):
                worker.kill()
            self._threads.shutdown()
            for worker in (*self._idle, *self._busy):
                worker.bury()

    def _follow(self, worker: Worker, shift: Shift) -> None:
        def reply(news: Status | Point) -> bool:
            event = Event(shift, news, Future())
            self._events.put((worker, event))
            if isinstance(news, Status):
                return False
            done, _ = wait([event.reply, self._closing], return_when=FIRST_COMPLETED)
            return done.pop().result()

        try:
            done = worker.call(work, self._replica, transport.dumps(shift), reply=reply)
        except (OSError, EOFError, pickle.UnpicklingError):
            done = Done(f"its process died, with status {worker.bury()}")
        self._events.put((worker, Event(shift, done, Future())))


def work(replica: bytes, pickled: bytes, ask_parent: Callable[[Any], bool]) -> Done:
    """In a crew's process."""
    shift, due = pickle.loads(pickled), -math.inf

    def show(status: Status) -> None:
        nonlocal due
        if status.progress >= shift.until or time.monotonic() > due:
            due = time.monotonic() + STATUS_SECONDS
            ask_parent(status)

    def report(steps: int, metrics: dict[str, float]) -> bool:
        return ask_parent(Point(steps, metrics))

    try:
        tasks, agents = adopt(replica)
        registry.given_agents.update(agents)
        watch = Watch(show, [report] if shift.reports_points else [], shift.until)
        with share_of_cores(shift.cores):
            single_run.go_on(RunDir.open(shift.run), tasks, shift.changes, shift.ray, lambda: watch)
            if shift.then_score is None:
                return Done()
            return Done(scores=evaluate(shift.run, tasks=tasks, ray=shift.ray, **shift.then_score))
    except Terminated:
        sys.stderr.flush()
        os._exit(1)  # the run is saved, and a thread still holds the pipe from the parent
    except (UsageError, RunError) as error:
        return Done(str(error))
    except (Exception, SystemExit):
        return Done(traceback.format_exc())
