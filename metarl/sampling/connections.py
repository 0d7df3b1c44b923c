"""The parent's end of a worker."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import IO, Any

from metarl.core import pulse

from . import worker
from .replica import import_path
from .serving import Answer


def worker_variables() -> dict[str, str]:
    return os.environ | worker.ONE_THREAD | {"PYTHONPATH": os.pathsep.join(import_path())}


class Connection:
    """Executors that share one pipe hang when a worker is killed halfway through a message."""

    def __init__(self, requests: IO[bytes], results: IO[bytes]) -> None:
        self.requests, self.results = requests, results
        self.replica = b""

    def call(
        self,
        function: Callable[..., Any],
        replica: bytes,
        *payload: bytes,
        reply: Callable[[Any], Any] = print,
    ) -> Any:
        """`function(replica, *payload, ask_parent)` in the worker. `reply` answers what it asks."""
        name = f"{function.__module__}:{function.__name__}"
        self._send((name, b"" if replica is self.replica else replica, payload))
        self.replica = replica
        while not isinstance(message := pickle.load(self.results), Answer):
            pulse.beat()
            if message is not None:
                self._send(reply(message.content))
        return message.content

    def _send(self, message: Any) -> None:
        pickle.dump(message, self.requests, protocol=5)
        self.requests.flush()

    def kill(self) -> None:
        """A forked worker is for its forker to kill."""

    def bury(self) -> int | None:
        """Close its pipes, which ends it, and return its status if that is known."""
        with contextlib.suppress(OSError), self.results, self.requests:
            self.kill()
        return None


class Worker(Connection):
    """One that is a new Python process."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [*worker.PYTHON, worker.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=worker_variables(),
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        assert self.process.stdin and self.process.stdout
        super().__init__(self.process.stdin, self.process.stdout)

    def kill(self) -> None:
        """With any helpers that its environments started, which might hold its pipes open."""
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()

    def bury(self) -> int:
        super().bury()
        return self.process.wait()
