"""Failures that the command line reports without a traceback of its own."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """The request is impossible as given. The message is one line that names the cause."""


class RunError(RuntimeError):
    """Work that had started cannot go on."""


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
