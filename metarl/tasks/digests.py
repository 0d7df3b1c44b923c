"""Digests that are the same in every process: of tasks, by value, and of users' code."""

import dis
import enum
import functools
import hashlib
import inspect
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any

import numpy as np

from metarl.core.problem import Task
from metarl.core.spaces import Array


class Opaque(Exception):
    """A value whose content cannot be read, such as a function or an open file."""


def digest(value: Any, precision: type = np.float64) -> bytes:
    """Eight bytes. 1 and 1.0, a list and an array, and dicts in any order count as equal."""
    try:
        return hashlib.blake2b(_canonical(value, precision), digest_size=8).digest()
    except RecursionError:
        raise Opaque from None


def task_digests(tasks: Iterable[Task]) -> Array:
    """[task] integers, with 0 for a task that is opaque."""

    def of(task: Task) -> bytes:
        try:
            return digest(task)
        except Opaque:
            return bytes(8)

    return np.frombuffer(b"".join(map(of, tasks)), "<u8")


def _canonical(value: Any, precision: type) -> bytes:
    def joined(parts: Iterable[bytes]) -> bytes:
        return b"(" + b",".join(parts) + b")"

    if isinstance(value, Mapping):
        pairs = (ascii(str(k)).encode() + _canonical(v, precision) for k, v in value.items())
        return joined(sorted(pairs))
    if value is None or isinstance(value, str | bytes | enum.Enum | os.PathLike):
        return ascii(str(value)).encode()
    if isinstance(value, set | frozenset):
        return joined(sorted(_canonical(item, precision) for item in value))
    if isinstance(value, type):
        return ascii(value.__qualname__).encode()
    if isinstance(value, numbers.Real | list | tuple | range) or hasattr(value, "__array__"):
        try:
            array = np.asarray(value)
        except ValueError:  # ragged
            return joined(_canonical(item, precision) for item in value)
        if array.dtype.kind in "biuf":
            return repr(array.shape).encode() + array.astype(precision).tobytes()
        if not array.ndim:
            return ascii(str(value)).encode()
        return joined(_canonical(item, precision) for item in value)
    if inspect.isroutine(value) or not (state := value.__getstate__()):
        raise Opaque
    return _canonical([type(value), state], precision)


def code_digest(root: Any) -> str:
    """Of a function or class, and the constants, functions and classes of its module that it uses.

    It reads bytecode, so comments, layout and the names of variables make no difference.
    """
    seen: set[int] = set()
    home = getattr(getattr(root, "func", root), "__module__", None)

    def words(value: Any) -> Iterator[str]:
        value = getattr(value, "__func__", value)
        if value is None or isinstance(value, numbers.Number | str):
            yield repr(value)
        elif isinstance(value, tuple):
            for item in value:
                yield from words(item)
        elif isinstance(value, functools.partial):
            yield from words((value.func, value.args, tuple(sorted(value.keywords.items()))))
        elif isinstance(value, CodeType):
            for step in dis.get_instructions(value):
                if step.opcode in dis.hasconst or step.opname == "LOAD_ATTR":
                    yield from words(step.argval)
                elif step.opname.endswith("_OP") or "UNARY" in step.opname:
                    yield step.opname + step.argrepr
        elif id(value) in seen or getattr(value, "__module__", None) != home:
            yield str(getattr(value, "__name__", ""))
        elif inspect.isclass(value):
            seen.add(id(value))
            members = (
                v for k, v in vars(value).items() if k == "__init__" or k[:1] != "_" or callable(v)
            )
            yield from words((value.__bases__, *members))
        elif inspect.isfunction(value):
            seen.add(id(value))
            used = [value.__globals__.get(name) for name in _globals_read(value.__code__)]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # a variable that has no value yet
                    used.append(cell.cell_contents)
            yield from words((value.__code__, value.__defaults__, *used))

    return digest(" ".join(words(root))).hex()


def _globals_read(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            yield step.argval
        elif isinstance(step.argval, CodeType):
            yield from _globals_read(step.argval)
