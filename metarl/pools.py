"""Where jobs run: in this process, in local workers, or on a Ray cluster."""

import contextlib
import os
import pickle
import queue
import socket
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from .episodes import Episodes
from .errors import RunError, UsageError
from .transport import Request, serve

ATTEMPTS = 4  # a job that kills this many workers is itself the cause
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def _checked(result: Episodes | RunError) -> Episodes:
    if isinstance(result, RunError):
        raise result
    return result


class Pool:
    """Runs jobs one after another, in this process."""

    def run(self, requests: Sequence[Request]) -> list[Episodes]:
        return [_checked(serve(request)) for request in requests]

    def close(self) -> None:
        pass


class WorkerPool(Pool):
    """Worker processes, each on pipes of its own.

    Executors that share one result pipe hang when a worker is killed halfway through a message.
    """

    def __init__(self, workers: int) -> None:
        self.closed = False
        self.processes: list[subprocess.Popen[bytes]] = []
        self.idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        self.threads = ThreadPoolExecutor(workers)
        for _ in range(workers):
            self.idle.put(self._start())

    def run(self, requests: Sequence[Request]) -> list[Episodes]:
        futures = [self.threads.submit(self._run_one, request) for request in requests]
        for future in as_completed(futures):
            future.result()  # the first failure does not wait for the other jobs
        return [future.result() for future in futures]

    def close(self) -> None:
        self.closed = True
        for process in list(self.processes):
            process.kill()
        self.threads.shutdown(cancel_futures=True)
        for process in list(self.processes):
            self._bury(process)

    def _start(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "metarl.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        self.processes.append(process)
        return process

    def _bury(self, process: subprocess.Popen[bytes]) -> None:
        with contextlib.suppress(BrokenPipeError), process:
            process.kill()
        self.processes.remove(process)

    def _run_one(self, request: Request) -> Episodes:
        process = self.idle.get()
        try:
            for _ in range(ATTEMPTS):
                assert process.stdin and process.stdout
                try:
                    pickle.dump(request, process.stdin, protocol=5)
                    process.stdin.flush()
                    return _checked(pickle.load(process.stdout))
                except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                    if self.closed:
                        raise
                    self._bury(process)
                    status, process = process.returncode, self._start()
            raise RunError(
                f"{ATTEMPTS} workers in a row died on one job, the last with status {status}: "
                "the environment crashes its process, or memory ran out"
            )
        finally:
            self.idle.put(process)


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
        self.serve = self.ray.remote(num_cpus=1, max_retries=ATTEMPTS)(serve)

    def run(self, requests: Sequence[Request]) -> list[Episodes]:
        pending = [self.serve.remote(request) for request in requests]
        try:
            return [_checked(self.ray.get(result)) for result in pending]
        except self.ray.exceptions.RayError as error:
            raise RunError(f"the Ray cluster failed a job: {error}") from None

    def close(self) -> None:
        if self.connected_here:
            self.ray.shutdown()
