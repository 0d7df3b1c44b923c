"""Ctrl-C and SIGTERM stop a run gently. A second Ctrl-C ends it, whatever it is doing."""

import ctypes
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from metarl.core.errors import Terminated


@contextmanager
def stoppable() -> Iterator[None]:
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():  # no other may handle signals
            undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _terminate))
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                undo.callback(
                    signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, _interrupt)
                )
                _handle_only_once(signal.SIGINT)
        yield


def _terminate(*_: Any) -> None:
    raise Terminated(128 + signal.SIGTERM)


def _interrupt(*_: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # in case an environment swallows the exception
    raise KeyboardInterrupt


def _handle_only_once(number: int) -> None:
    """A simulator stuck in C never lets `_interrupt` run, so the kernel must drop the handler."""
    if platform.libc_ver()[0] == "glibc":
        get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
            ("PyOS_getsig", ctypes.pythonapi)
        )
        ctypes.CDLL(None).sysv_signal(number, ctypes.c_void_p(get_handler(number)))
