"""Cores, threads and devices."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

import loky
import torch

from .errors import UsageError

DeviceName = Literal["auto", "cpu", "cuda"]


def usable_cores() -> int:
    """The cores that this process may use, given its affinity and container quota."""
    return int(loky.cpu_count())


def even_cuts(size: int, parts: int) -> list[slice]:
    """Up to `parts` shares of the work, none of them empty."""
    parts = min(parts, size)
    return [slice(size * index // parts, size * (index + 1) // parts) for index in range(parts)]


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Workers and the learner's own threads fill the cores, so PyTorch's would only fight them."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def full_precision() -> AbstractContextManager[None]:
    """By default cuDNN rounds to TF32, and the learner would not match the workers' policy."""
    return torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False)


def keep_freed_memory() -> None:
    """glibc returns large freed blocks to the system, and each tensor then faults its pages in
    anew. That costs a fifth of a MAML update. This keeps up to 256 MB for reuse."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 256 << 20)
        mallopt(mmap_threshold, 32 << 20)


def pick_device(name: DeviceName) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise UsageError("device cannot be 'cuda': PyTorch sees no GPU here")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
