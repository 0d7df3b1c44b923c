"""Where jobs run: in this process, in local workers, or on a Ray cluster."""

import pickle
import queue
import socket
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import Any

from metarl.core import pulse
from metarl.core.episodes import Episodes
from metarl.core.errors import RunError, UsageError
from metarl.core.limits import WORKER_BYTES, require_memory
from metarl.core.policy import Policy
from metarl.tasks.identity import is_built_in

from . import transport
from .connections import Connection, Worker, worker_variables
from .forker import Forker
from .replica import Replica
from .rollout import Job
from .serving import World, serve, serve_pickled

ATTEMPTS = 4  # a job that kills this many workers is itself the cause

Results = Callable[[], list[Episodes]]


def _checked(result: Episodes | RunError) -> Episodes:
    if isinstance(result, RunError):
        raise result
    return result


class Pool:
    """Runs jobs one after another, in this process."""

    def prepare(self, world: World) -> Any:
        """The world in the form that `start` takes, made once for all jobs."""
        return world

    def start(self, world: Any, policy: Policy, jobs: Sequence[Job]) -> Results:
        """Call what it returns to wait for the results. The policy may change in the meantime."""

        def copied(job: Job) -> tuple[Policy, Job]:
            # Built-in environments never change their tasks, so thousands need not be copied.
            kept = job.tasks if is_built_in(world.distribution.found_as) else []
            own_policy, own = transport.copy((policy, replace(job, tasks=[]) if kept else job))
            return own_policy, replace(own, tasks=kept or own.tasks)

        copies = list(map(copied, jobs))
        return lambda: [_checked(serve(world, *each)) for each in copies]

    def close(self) -> None:
        pass


class WorkerPool(Pool):
    def __init__(self, workers: int) -> None:
        require_memory(workers * WORKER_BYTES, f"{workers} workers", "workers", share=1)
        self.closed = False
        self.forker = None
        self.workers: list[Connection]
        if sys.platform == "linux":
            self.forker = Forker.start(variables := worker_variables())
            self.workers = [Connection(*pipes) for pipes in self.forker.fork(workers, variables)]
        else:
            self.workers = [Worker() for _ in range(workers)]
        self.idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        self.threads = ThreadPoolExecutor(workers)
        for index in range(workers):
            self.idle.put(index)

    def prepare(self, world: World) -> bytes:
        return pickle.dumps(Replica.of(world))

    def start(self, world: bytes, policy: Policy, jobs: Sequence[Job]) -> Results:
        shared = world, transport.dumps(policy)
        futures = [self.threads.submit(self._run_one, *shared, transport.dumps(j)) for j in jobs]
        return partial(self._results, futures)

    def close(self) -> None:
        self.closed = True
        if self.forker:
            self.forker.close()
            self.forker = None
        for worker in self.workers:
            worker.kill()
        self.threads.shutdown(cancel_futures=True)
        for worker in self.workers:
            worker.bury()

    def _results(self, futures: list[Future[Episodes]]) -> list[Episodes]:
        while True:
            done, pending = wait(futures, timeout=1, return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()  # the first failure does not wait for the other jobs
            if not pending:
                return [future.result() for future in futures]
            for worker in self.workers:
                if isinstance(worker, Worker) and worker.process.poll() is not None:
                    worker.kill()

    def _run_one(self, replica: bytes, policy: bytes, job: bytes) -> Episodes:
        index = self.idle.get()
        try:
            for _ in range(ATTEMPTS):
                if self.closed:
                    raise RunError("the workers were stopped")
                try:
                    return _checked(self.workers[index].call(serve_pickled, replica, policy, job))
                except (OSError, EOFError, pickle.UnpicklingError):
                    if not self.closed:
                        status, self.workers[index] = self.workers[index].bury(), Worker()
            raise RunError(
                f"{ATTEMPTS} workers in a row died on one job, the last with status {status}: "
                "the environment crashes its process, or memory ran out"
            )
        finally:
            self.idle.put(index)


def _require_listener(address: str) -> None:
    """Ray itself retries a dead address for minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if host and port.isdigit():
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()


class RayPool(Pool):
    """Jobs as Ray tasks. Ray runs a lost node's jobs again on the others."""

    def __init__(self, address: str) -> None:
        try:
            import ray
        except ImportError:
            raise UsageError("ray is not installed; in the clone: pip install '.[ray]'") from None
        self.ray: Any = ray
        self.connected_here = not ray.is_initialized()
        if self.connected_here:
            try:
                _require_listener(address)
                ray.init(address, logging_level="ERROR")
            except (OSError, ValueError) as error:
                raise UsageError(f"no Ray cluster answers at {address!r}: {error}") from None
        self.serve = self.ray.remote(num_cpus=1, max_retries=ATTEMPTS)(serve_pickled)

    def prepare(self, world: World) -> Any:
        return self.ray.put(pickle.dumps(Replica.of(world)))

    def start(self, world: Any, policy: Policy, jobs: Sequence[Job]) -> Results:
        pickled = transport.dumps(policy)
        results = [self.serve.remote(world, pickled, transport.dumps(job)) for job in jobs]
        return partial(self._results, results)

    def _results(self, results: list[Any]) -> list[Episodes]:
        try:
            pending = results
            while pending:  # in short waits, between which signals are handled
                done, pending = self.ray.wait(pending, timeout=1)
                if done:
                    pulse.beat()
            return [_checked(result) for result in self.ray.get(results)]
        except self.ray.exceptions.RayError as error:
            raise RunError(f"the Ray cluster failed a job: {error}") from None

    def close(self) -> None:
        if self.connected_here:
            self.ray.shutdown()
