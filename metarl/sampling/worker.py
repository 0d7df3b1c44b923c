"""A worker process: requests arrive on standard input, and results leave on standard output."""

import ctypes
import os
import pickle
import queue
import signal
import sys
import threading
import time
from pkgutil import resolve_name
from typing import Any, BinaryIO

from metarl.core import pulse

PR_SET_PDEATHSIG = 1  # from linux/prctl.h
PYTHON = (sys.executable, "-P", "-u", "-m")
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def _listen(requests: BinaryIO, inbox: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)  # the pipe closes when the parent ends, however it ends


def end_with_parent() -> None:
    if sys.platform == "linux":  # this ends even a simulator that never lets Python run
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def main() -> None:
    end_with_parent()
    requests, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # An environment that reads or prints must not touch those pipes.
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    if hasattr(os, "register_at_fork"):  # nor may its helpers hold them open after this one dies
        pipes = (requests.fileno(), results.fileno())
        os.register_at_fork(after_in_child=lambda: [os.dup2(nothing, pipe) for pipe in pipes])
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    sending = threading.Lock()

    def send(message: bytes) -> None:
        with sending:
            results.write(message)
            results.flush()

    def pass_on_signs_of_life() -> None:
        reported = 0
        while True:
            time.sleep(1)
            if pulse.beats != reported:
                reported = pulse.beats
                send(pickle.dumps(None))

    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    threading.Thread(target=pass_on_signs_of_life, daemon=True).start()

    # Slow to import, so only once the parent is being watched.
    from metarl.core.hardware import keep_freed_memory

    from .serving import Answer, Question
    from .transport import dumps

    def ask_parent(message: Any) -> Any:
        send(dumps(Question(message)))
        return inbox.get()

    keep_freed_memory()
    replica = b""
    while True:
        function, new_replica, payload = inbox.get()
        replica = new_replica or replica  # it is sent only when it changes
        send(dumps(Answer(resolve_name(function)(replica, *payload, ask_parent))))


if __name__ == "__main__":
    main()
