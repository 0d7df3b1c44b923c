"""Jobs and results as bytes. Jobs that stay in process take this path too, so the bits agree."""

import functools
import io
import pickle
import reprlib
import traceback
from typing import Any

import cloudpickle
import numpy as np
import torch

from .errors import RunError
from .hardware import one_torch_thread
from .rollout import run_job

Request = tuple[bytes, bytes, bytes]  # the distribution and its problem, the policy, the job


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes lambdas and notebook classes, and sends tensors from any device as plain arrays."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.dim() and len(value) > 1 and value.stride(0) == 0:  # one row, shared by all
                return _expanded, (value[0], value.shape)
            return _tensor, (np.asarray(value.numpy(force=True), order="C"),)
        return super().reducer_override(value)


def _tensor(array: Any) -> torch.Tensor:
    return torch.tensor(array)  # a copy, because BLAS rounds differently at other alignments


def _expanded(row: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return row.expand(shape)


def dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


_load_distribution = functools.lru_cache(maxsize=1)(pickle.loads)


def serve(request: Request) -> Any:
    """The job's `Episodes`, or a `RunError` with the traceback as text, which always pickles."""
    tasks = None
    try:
        distribution, problem = _load_distribution(request[0])
        policy, job = pickle.loads(request[1]), pickle.loads(request[2])
        tasks = job.tasks
        with one_torch_thread():
            return run_job(distribution, problem, policy, job)
    except Exception as error:
        message = f"a rollout failed\n{traceback.format_exc().rstrip()}"
        if tasks and not getattr(error, "__notes__", None):  # a note names the very task
            message += f"\nin a batch of {len(tasks)} tasks: {reprlib.repr(tasks)}"
        return RunError(message)
