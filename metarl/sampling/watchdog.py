"""An environment whose `step` never returns gets a message, and cannot outlast a time budget."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from metarl.core import pulse
from metarl.core.errors import RunError

log = logging.getLogger("metarl")

PATIENCE = 30.0  # seconds without a step, in any environment


class Watchdog:
    """Watches, from a thread of its own, while `waiting` for episodes."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.deadline = time.monotonic() + seconds
        self.silent_since: float | None = None
        self.longest_wait = 0.0
        self.closed = threading.Event()
        # Only the main thread can be interrupted.
        self.can_stop = hasattr(signal, "SIGALRM") and math.isfinite(seconds)
        self.can_stop &= threading.current_thread() is threading.main_thread()
        if self.can_stop:
            self.previous_handler = signal.signal(signal.SIGALRM, self._stop)
        self.thread = threading.Thread(target=self._watch, daemon=True)
        self.thread.start()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        start = self.silent_since = time.monotonic()
        try:
            yield
        finally:
            self.silent_since = None
            self.longest_wait = max(self.longest_wait, time.monotonic() - start)

    def close(self) -> None:
        self.closed.set()
        self.thread.join()
        if self.can_stop:
            signal.signal(signal.SIGALRM, self.previous_handler)

    def _watch(self) -> None:
        beats, alive, warned = pulse.beats, 0.0, 0.0
        while not self.closed.wait(PATIENCE / 30):
            now, since = time.monotonic(), self.silent_since
            if pulse.beats != beats:
                beats, alive = pulse.beats, now
            # Ray's jobs show no life until they end, so earlier waits set the scale.
            if since is None or now - max(since, alive) < max(PATIENCE, 2 * self.longest_wait):
                continue
            if self.can_stop and now > self.deadline:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGALRM)
            elif warned < max(since, alive):
                warned = now
                log.warning(
                    f"No environment has finished a step for {now - max(since, alive):.0f} s, so "
                    "one may be stuck. Ctrl-C stops the run and keeps its last checkpoint."
                )

    def _stop(self, *_: Any) -> None:
        raise RunError("an environment is stuck in a step or a reset, and the minutes are spent")
