"""A process that loads PyTorch once, and forks the workers. They start at once, and share memory.

It is for Linux, where forking is safe in a process that has run nothing but imports.
"""

import contextlib
import gc
import importlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import IO, Any, ClassVar, NoReturn

from . import worker


class Forker:
    spare: ClassVar["Forker | None"] = None

    def __init__(self, line: socket.socket, process_id: int, wait: Callable[[], Any]) -> None:
        self.line, self.process_id, self.wait = line, process_id, wait

    @classmethod
    def prepare_spare(cls) -> None:
        """For the command line, before it runs any user's code: this process is the model."""
        before = os.environ.copy()
        os.environ.update(worker.ONE_THREAD)
        _load_libraries()
        os.environ.clear()
        os.environ.update(before)
        ours, theirs = socket.socketpair()
        if not (process_id := os.fork()):
            ours.close()
            os.setsid()
            _run_and_exit(_serve, theirs)
        theirs.close()
        cls.spare = cls(ours, process_id, lambda: os.waitpid(process_id, 0))

    @classmethod
    def start(cls, variables: Mapping[str, str]) -> "Forker":
        spare, cls.spare = cls.spare, None
        if spare:
            return spare
        ours, theirs = socket.socketpair()
        with theirs:
            words = [*worker.PYTHON, __spec__.name]
            process = subprocess.Popen(
                words, stdin=theirs.fileno(), env=variables, start_new_session=True
            )
        return cls(ours, process.pid, process.wait)

    def fork(self, count: int, variables: Mapping[str, str]) -> list[tuple[IO[bytes], IO[bytes]]]:
        """The pipes to and from each new worker. It can be asked only once."""
        pipes: list[tuple[IO[bytes], IO[bytes]]] = []
        for _ in range(count):
            (their_requests, requests), (results, their_results) = os.pipe(), os.pipe()
            with contextlib.suppress(OSError):  # the pool replaces a worker that never came
                socket.send_fds(self.line, [b"+"], [their_requests, their_results])
            os.close(their_requests)
            os.close(their_results)
            pipes.append((os.fdopen(requests, "wb"), os.fdopen(results, "rb")))
        with contextlib.suppress(OSError), self.line:
            self.line.sendall(b"." + pickle.dumps(dict(variables)))
        return pipes

    def close(self) -> None:
        """Ends its workers too."""
        os.kill(self.process_id, signal.SIGTERM)
        self.wait()


def _load_libraries() -> None:
    gc.disable()  # PyTorch's import makes very many objects, and no garbage
    importlib.import_module(".serving", __package__)
    gc.freeze()  # nor need later collections search them, and so copy their pages
    gc.enable()


def _serve(line: socket.socket) -> None:
    worker.end_with_parent()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    pipes = []
    while ends := socket.recv_fds(line, 1, 2)[1]:
        pipes.append(ends)
    if not pipes:
        return
    with line, line.makefile("rb") as rest:
        variables = pickle.load(rest)
    _load_libraries()

    awaited = {signal.SIGTERM, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    children = set()
    while pipes:
        own = pipes.pop()
        if not (child := os.fork()):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, awaited)
            _run_and_exit(_become_worker, own, pipes, variables)
        os.setpgid(child, child)
        children.add(child)
        list(map(os.close, own))
    while children:
        closing = signal.sigwait(awaited) == signal.SIGTERM
        for child in list(children):
            if closing or os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                # With any helpers that its environments started, which might hold its pipes open.
                with contextlib.suppress(OSError):
                    os.killpg(child, signal.SIGKILL)
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
                children.remove(child)


def _become_worker(own: list[int], others: list[list[int]], variables: dict[str, str]) -> None:
    os.setpgid(0, 0)
    for standard, end in enumerate(own):
        os.dup2(end, standard)
    for ends in (own, *others):
        list(map(os.close, ends))
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:] = variables["PYTHONPATH"].split(os.pathsep)
    sys.stdout = sys.stderr  # unbuffered, since a worker is killed when its work is done
    worker.main()


def _run_and_exit(function: Callable[..., None], *arguments: Any) -> NoReturn:
    """A forked process must never return into its parent's code."""
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


if __name__ == "__main__":
    _run_and_exit(_serve, socket.socket(fileno=os.dup(0)))
