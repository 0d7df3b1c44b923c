"""Python, NumPy and PyTorch keep global state. Work here neither uses nor changes the caller's."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from . import seeding

# The state is the whole process's, so runs in different threads take turns.
_TURN = threading.RLock()


@contextmanager
def isolated(seed: int, *purpose: int | str) -> Iterator[None]:
    """Seeded global generators, one PyTorch thread and plain float32, all put back afterwards.

    Users' environments and networks often draw from the global generators.
    """
    with _TURN, ExitStack() as undo:
        _seed_generators(seeding.draw_seed(seeding.stream(seed, *purpose)), undo)
        # Workers and the learner's own threads fill the cores, so PyTorch's would fight them.
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        _use_full_precision(undo)
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        with torch.inference_mode(False):  # which also switches gradients on
            yield


def _seed_generators(seed: int, undo: ExitStack) -> None:
    undo.callback(random.setstate, random.getstate())
    random.seed(seed)
    undo.callback(np.random.set_state, np.random.get_state(legacy=False))
    np.random.seed(seed % 2**32)
    gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    for generator in (torch.default_generator, *gpus):
        undo.callback(generator.set_state, generator.get_state())
        generator.manual_seed(seed)


def _use_full_precision(undo: ExitStack) -> None:
    """cuDNN rounds to TF32 by default, and the learner would then not match the workers."""
    backends: Any = torch.backends
    operations = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    if torch.cuda.is_initialized():
        operations += [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    for operation in operations:
        if (before := operation.fp32_precision) not in ("ieee", "none"):
            undo.callback(setattr, operation, "fp32_precision", before)
            operation.fp32_precision = "ieee"
