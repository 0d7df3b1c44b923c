"""Cores, threads and devices."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import loky
import torch

from .errors import UsageError

DeviceName = Literal["auto", "cpu", "cuda"]
CORE_LIMIT = "LOKY_MAX_CPU_COUNT"


def usable_cores() -> int:
    """The cores that this process may use, given its affinity, container quota and any share."""
    return int(loky.cpu_count())


@contextmanager
def share_of_cores(cores: int) -> Iterator[None]:
    """For a run that trains beside others."""
    before = os.environ.get(CORE_LIMIT)
    os.environ[CORE_LIMIT] = str(cores)
    try:
        yield
    finally:
        del os.environ[CORE_LIMIT]
        os.environ.update({} if before is None else {CORE_LIMIT: before})


def even_cuts(size: int, parts: int) -> list[slice]:
    """Up to `parts` shares of the work, none of them empty."""
    parts = min(parts, size)
    return [slice(size * index // parts, size * (index + 1) // parts) for index in range(parts)]


def keep_freed_memory() -> None:
    """glibc returns large freed blocks to the system, and each tensor then faults its pages in
    anew. That costs a fifth of a MAML update. This keeps up to 256 MB for reuse."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 256 << 20)
        mallopt(mmap_threshold, 32 << 20)


def pick_device(name: DeviceName) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    obstacle = _gpu_obstacle()
    if obstacle and name == "cuda":
        raise UsageError(f"device cannot be 'cuda': {obstacle}")
    return torch.device("cpu" if obstacle else "cuda")


def _gpu_obstacle() -> str:
    if not torch.cuda.is_available():
        return "PyTorch sees no GPU here"
    try:  # a GPU may be too old or too new for this build's kernels
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        return f"PyTorch cannot use this GPU ({str(error).splitlines()[0]})"
    return ""
