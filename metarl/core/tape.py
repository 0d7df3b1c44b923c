"""Recording what a function does to its tensors, so as to do it again without its Python.

On a few rows, a network's time goes to calls and not to arithmetic. A tape keeps the tensors of
one real call, and refills them in place. Views and work on constants then cost nothing, and the
numbers are the same to the last bit.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Call = Callable[[], Any]

# NumPy calls cost a third of PyTorch's, and IEEE 754 leaves these no freedom in rounding.
IN_NUMPY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "gt": np.greater,
}
TAKE_OUT = {"addcmul", "addmm", "bmm", "exp", "maximum", "mm", "sigmoid", "tanh"}


class _Recording(threading.local):
    tape: "Tape | None" = None


_recording = _Recording()


class Tape(TorchDispatchMode):
    """Records inside `with`. `play` repeats that on whatever the `inputs` hold by then."""

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Call] = []
        self.varying = {_memory(tensor) for tensor in inputs}
        self.playable = True  # false if the function may do something else on other numbers
        self.inference = torch.inference_mode()

    @np.errstate(all="ignore")  # as PyTorch does
    def play(self) -> None:
        with self.inference:
            for call in self.calls:
                call()

    def __enter__(self) -> "Tape":
        _recording.tape = self
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        _recording.tape = None
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch imports its compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if _recording.tape is self:
            self._record(op, args, kwargs or {}, result)
        return result

    def _record(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        if torch.Tag.nondeterministic_seeded in op.tags:
            self.playable = False
        read = {_memory(tensor) for tensor in _tensors((args, *kwargs.values()))}
        if not read & self.varying or torch.Tag.inplace_view in op.tags:
            return
        written = {_memory(tensor) for tensor in _tensors(result)}
        if torch.Tag.dynamic_output_shape in op.tags or torch.Tag.data_dependent_output in op.tags:
            self.playable = False
        elif op._schema.is_mutable:
            self.playable &= written <= self.varying  # a constant would not be one any more
        elif written <= read:
            return  # a view
        self.varying |= written
        args, kwargs, result = _as_shaped_now((args, kwargs, result))
        self.calls += _quick(op, args, kwargs, result) or [_any(op, args, kwargs, result)]


def on_tape[**Arguments](function: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    """For a function that works in NumPy, where a tape cannot follow. It is called anew instead."""

    @wraps(function)
    def recorded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tensor:
        if (tape := _recording.tape) is None:
            return function(*args, **kwargs)
        _recording.tape = None
        result = function(*args, **kwargs)
        args, kwargs, kept = _as_shaped_now((args, kwargs, result))
        _recording.tape = tape
        tape.varying.add(_memory(kept))
        tape.calls.append(lambda: kept.copy_(function(*args, **kwargs)))
        return result

    return recorded


def _any(op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Call:
    if op._schema.is_mutable:
        return partial(op, *args, **kwargs)
    kept = _tensors(result)

    def call() -> None:
        for old, new in zip(kept, _tensors(op(*args, **kwargs)), strict=True):
            old.copy_(new)

    return call


def _quick(op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> list[Call]:
    """The operation as calls that write straight into its result, if there are such calls."""
    name = op.overloadpacket.__name__.removesuffix("_")
    if not isinstance(result, Tensor) or (kwargs and name != "clone"):
        return []
    if name in TAKE_OUT:
        return [partial(getattr(torch, name), *args, out=result)]
    if any(tensor.dtype not in (torch.float32, torch.bool) for tensor in _tensors((args, result))):
        return []
    out = _array(result)
    match name, *args:
        case ("clone", source) | ("copy", _, source):
            return [partial(np.copyto, out, _array(source), "unsafe")]
        case "cat", parts, axis:
            return [partial(np.concatenate, list(map(_array, parts)), axis, out)]
        case "clamp", value, (int() | float()) as low, (int() | float()) as high:
            at_least = partial(np.maximum, _array(value), _array(low), out=out)
            return [at_least, partial(np.minimum, out, _array(high), out=out)]
        case "masked_fill", _, where, value if op._schema.is_mutable:
            return [partial(np.copyto, out, _array(value), "unsafe", _array(where))]
        case _, left, right if name in IN_NUMPY:
            return [partial(IN_NUMPY[name], _array(left), _array(right), out)]
    return []


def _array(value: Tensor | float) -> Any:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.array(value, np.float32)


def _as_shaped_now(nest: Any) -> Any:
    """With views in place of its tensors, which something like `transpose_` may yet reshape."""
    if isinstance(nest, dict):
        return {key: _as_shaped_now(value) for key, value in nest.items()}
    if isinstance(nest, list | tuple):
        return tuple(map(_as_shaped_now, nest))
    return nest.detach() if isinstance(nest, Tensor) else nest


def _tensors(nest: Any) -> list[Tensor]:
    if isinstance(nest, list | tuple):
        return [tensor for part in nest for tensor in _tensors(part)]
    return [nest] if isinstance(nest, Tensor) and nest.numel() else []


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
