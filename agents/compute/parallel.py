"""The learner's threads.

Each takes a whole piece of the batch through the network. That scales far better than threading
every small matrix product, and the result does not depend on the number of cores.
"""

import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from metarl.core.hardware import CORE_LIMIT, even_cuts, usable_cores

CPU_PIECE = 600_000  # activations
GPU_PIECE = 400_000_000


@functools.cache
def _threads(process_id: int, share: str | None) -> ThreadPoolExecutor | None:
    """A forked child needs its own, and so does a run with another share of the cores."""
    if (cores := usable_cores()) == 1:
        return None
    return ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))


def pieces(
    rows: int, row_size: int, device: torch.device, cpu_rows: int = 1, cores: int = 2
) -> list[slice]:
    """Even cuts, small enough for a GPU's memory or, down to about `cpu_rows`, a core's cache.

    They are cut finer to fill `cores`, but never so fine that Python's share would dominate.
    """
    if device.type == "cpu":
        count = math.ceil(rows / max(CPU_PIECE // row_size, cpu_rows))
        count = max(count, min(cores, rows * row_size // CPU_PIECE))
        if cores > 1 and rows * row_size > CPU_PIECE / 4:
            count += count % 2  # so that two cores finish together
    else:
        count = math.ceil(rows * row_size / GPU_PIECE)
    return even_cuts(rows, count)


def each[Piece, Result](
    function: Callable[[Piece], Result],
    pieces: Sequence[Piece],
    device: torch.device,
    threaded: bool = True,
) -> Iterator[Result]:
    """`map`, in order. A GPU takes its pieces one after another."""
    threads = _threads(os.getpid(), os.environ.get(CORE_LIMIT))
    if device.type != "cpu" or len(pieces) == 1 or not threaded or not threads:
        return map(function, pieces)
    return threads.map(torch.set_grad_enabled(torch.is_grad_enabled())(function), pieces)


def accumulate_gradients[Piece, Result](
    loss_of: Callable[[Piece], tuple[Tensor, Result]],
    pieces: Sequence[Piece],
    parameters: Iterable[Tensor],
    threaded: bool = True,
) -> list[Result]:
    """Set `.grad` to the gradient of the pieces' summed loss, and return their other results."""
    parameters = list(parameters)

    def differentiate(piece: Piece) -> tuple[Sequence[Tensor], Result]:
        loss, result = loss_of(piece)
        return torch.autograd.grad(loss, parameters, materialize_grads=True), result

    results: list[Result] = []
    totals: Sequence[Tensor] = ()
    for gradients, result in each(differentiate, pieces, parameters[0].device, threaded):
        totals = list(map(torch.add, totals, gradients)) if results else gradients
        results.append(result)
    for parameter, total in zip(parameters, totals, strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(total)  # fused Adam needs one layout
    return results
