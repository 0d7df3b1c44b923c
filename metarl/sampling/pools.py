"""Where jobs run: in this process, in local workers, or on a Ray cluster."""

import contextlib
import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from metarl.core import pulse
from metarl.core.episodes import Episodes
from metarl.core.errors import RunError, UsageError
from metarl.core.limits import WORKER_BYTES, require_memory
from metarl.core.policy import Policy
from metarl.tasks.identity import is_built_in

from . import transport
from .replica import Replica, import_path
from .rollout import Job
from .serving import Answer, World, serve, serve_pickled

ATTEMPTS = 4  # a job that kills this many workers is itself the cause
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def _checked(result: Episodes | RunError) -> Episodes:
    if isinstance(result, RunError):
        raise result
    return result


class Pool:
    """Runs jobs one after another, in this process."""

    def prepare(self, world: World) -> Any:
        """The world in the form that `run` takes, made once for all jobs."""
        return world

    def run(self, world: Any, policy: Policy, jobs: Sequence[Job]) -> list[Episodes]:
        def run_copy(job: Job) -> Episodes:
            # Built-in environments never change their tasks, so thousands need not be copied.
            kept = job.tasks if is_built_in(world.distribution.found_as) else []
            own_policy, own = transport.copy((policy, replace(job, tasks=[]) if kept else job))
            return _checked(serve(world, own_policy, replace(own, tasks=kept or own.tasks)))

        return list(map(run_copy, jobs))

    def close(self) -> None:
        pass


class Worker:
    """A process on pipes of its own.

    Executors that share one result pipe hang when a worker is killed halfway through a message.
    """

    def __init__(self, variables: Mapping[str, str] = ONE_THREAD) -> None:
        self.replica = b""
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "metarl.sampling.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | dict(variables) | {"PYTHONPATH": os.pathsep.join(import_path())},
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )

    def call(
        self,
        function: Callable[..., Any],
        replica: bytes,
        *payload: bytes,
        reply: Callable[[Any], Any] = print,
    ) -> Any:
        """`function(replica, *payload, ask_parent)` in the worker. `reply` answers what it asks."""
        assert self.process.stdout
        name = f"{function.__module__}:{function.__name__}"
        self._send((name, b"" if replica is self.replica else replica, payload))
        self.replica = replica
        while not isinstance(message := pickle.load(self.process.stdout), Answer):
            pulse.beat()
            if message is not None:
                self._send(reply(message.content))
        return message.content

    def _send(self, message: Any) -> None:
        assert self.process.stdin
        pickle.dump(message, self.process.stdin, protocol=5)
        self.process.stdin.flush()

    def kill(self) -> None:
        """With any helpers that its environments started, which might hold its pipes open."""
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()

    def bury(self) -> int:
        with contextlib.suppress(OSError), self.process:
            self.kill()
        return self.process.wait()


class WorkerPool(Pool):
    def __init__(self, workers: int) -> None:
        require_memory(workers * WORKER_BYTES, f"{workers} workers", "workers", share=1)
        self.closed = False
        self.workers = [Worker() for _ in range(workers)]
        self.idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        self.threads = ThreadPoolExecutor(workers)
        for index in range(workers):
            self.idle.put(index)

    def prepare(self, world: World) -> bytes:
        return pickle.dumps(Replica.of(world))

    def run(self, world: bytes, policy: Policy, jobs: Sequence[Job]) -> list[Episodes]:
        shared = world, transport.dumps(policy)
        futures = [self.threads.submit(self._run_one, *shared, transport.dumps(j)) for j in jobs]
        while True:
            done, pending = wait(futures, timeout=1, return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()  # the first failure does not wait for the other jobs
            if not pending:
                return [future.result() for future in futures]
            for worker in self.workers:
                if worker.process.poll() is not None:
                    worker.kill()

    def close(self) -> None:
        self.closed = True
        for worker in self.workers:
            worker.kill()
        self.threads.shutdown(cancel_futures=True)
        for worker in self.workers:
            worker.bury()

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

    def run(self, world: Any, policy: Policy, jobs: Sequence[Job]) -> list[Episodes]:
        pickled = transport.dumps(policy)
        results = [self.serve.remote(world, pickled, transport.dumps(job)) for job in jobs]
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
