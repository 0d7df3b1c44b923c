"""Values as bytes, for other processes. Jobs that stay in this one are copied in the same way."""

import io
import pickle
from types import FunctionType
from typing import Any

import cloudpickle
import msgspec
import numpy as np
import torch


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes lambdas and notebook classes, and sends tensors from any device as plain arrays."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.dim() and len(value) > 1 and value.stride(0) == 0:  # one row, shared by all
                return _expanded, (value[0], value.shape)
            return _tensor, (np.asarray(value.numpy(force=True), order="C"),)
        if isinstance(value, msgspec.Meta):  # the limits in an option's type
            return _meta, (dict(value.__rich_repr__()),)
        return super().reducer_override(value)


def _tensor(array: Any) -> torch.Tensor:
    return torch.tensor(array)  # a copy, because BLAS rounds differently at other alignments


def _expanded(row: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return row.expand(shape)


def _meta(limits: dict[str, Any]) -> msgspec.Meta:
    return msgspec.Meta(**limits)


def dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def _same_code(index: int) -> Any:
    """Stands for a class or function in `_Copier`'s bytes. `_CopyReader` replaces it."""


class _Copier(_Pickler):
    code: list[Any]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and value is not _same_code:
            self.code.append(value)
            return _same_code, (len(self.code) - 1,)
        return super().reducer_override(value)


class _CopyReader(pickle.Unpickler):
    code: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        return self.code.__getitem__ if name == "_same_code" else super().find_class(module, name)


def copy(value: Any) -> Any:
    """As a worker would get it, but with this process's own classes and functions.

    Unpickling a notebook's class here would cut its methods off from the notebook's variables.
    """
    buffer = io.BytesIO()
    writer = _Copier(buffer)
    writer.code = []
    writer.dump(value)
    buffer.seek(0)
    reader = _CopyReader(buffer)
    reader.code = writer.code
    return reader.load()
