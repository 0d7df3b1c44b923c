"""Failures that the command line reports without a traceback of its own."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UsageError(ValueError):
    """The request is impossible as given. The message is one line that names the cause."""


class RunError(RuntimeError):
    """Work that had started cannot go on."""


class Terminated(SystemExit):
    """SIGTERM, as an exception, so that it stops a run as gently as Ctrl-C does."""


def located(error: BaseException) -> str:
    """One line: the error, and the last place in the user's own code that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    written = [frame for frame in frames if not frame.filename.startswith("<frozen")]
    users = [frame for frame in written if "-packages" not in frame.filename] or written
    reason = next(iter(str(error).splitlines()), "")
    if isinstance(error, SyntaxError):  # which has no frame, and names the place itself
        return f"SyntaxError: {reason}"
    return f"{type(error).__name__}: {reason} (at {users[-1].filename}:{users[-1].lineno})"


@contextmanager
def exit_is_failure() -> Iterator[None]:
    """Users' code may call `sys.exit`, which would end a command as if it had succeeded."""
    try:
        yield
    except Terminated:
        raise
    except SystemExit as error:
        raise RunError(f"the work was cut short by {located(error)}") from error


def unknown(kind: str, name: str, known: Iterable[str], prefix: str = "") -> UsageError:
    """The error for a mistyped name, with the nearest match."""
    known = list(known)
    if nearest := difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.5):
        hint = f"did you mean {prefix + nearest[0]!r}?"
    elif len(known) > 25:
        hint = "`metarl list` shows them all"
    else:
        hint = f"choose from {', '.join(known)}" if known else "there are none"
    return UsageError(f"unknown {kind} {prefix + name!r}; {hint}")
