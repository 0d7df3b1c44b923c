"""One rule for sizes: what would not fit in this machine's memory is refused before it starts."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from .errors import UsageError

# Weights, a batch, its tasks and the workers are all held at once, so each may have only a part.
SHARE = 1 / 4
WORKER_BYTES = 200e6


@cache
def machine_memory() -> int:
    """In bytes, within a container's limit."""
    total: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def require_memory(size: float, what: str, setting: str, share: float = SHARE) -> None:
    """`size` is an estimate in bytes, and `setting` is what the user can lower."""
    if size > (allowed := share * machine_memory()):
        raise UsageError(
            f"{what} would need about {size / 1e9:,.1f} GB, and this machine can spare "
            f"{allowed / 1e9:,.1f}: lower {setting}"
        )
