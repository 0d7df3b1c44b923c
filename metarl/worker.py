"""A worker process: requests arrive on standard input, and results leave on standard output."""

import os
import pickle
import queue
import threading
from typing import Any, BinaryIO


def _listen(requests: BinaryIO, inbox: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)  # the pipe closes when the parent ends, however it ends


def main() -> None:
    requests, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # An environment that reads or prints must not touch those pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()

    # Slow to import, so only once the parent is being watched.
    from .hardware import keep_freed_memory
    from .transport import dumps, serve

    keep_freed_memory()
    while True:
        results.write(dumps(serve(inbox.get())))
        results.flush()


if __name__ == "__main__":
    main()
