"""The user's own modules, as this process has them, for a worker to import.

A plain import would miss a setting that a script has changed, pick up a file that was edited since,
and fail on a machine that lacks the file.
"""

import argparse
import dataclasses
import enum
import importlib.abc
import importlib.util
import inspect
import numbers
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from . import transport

LARGEST_SETTING = 10_000_000  # bytes; a larger array is data, which a worker loads for itself


@dataclasses.dataclass(frozen=True)
class UserModule:
    file: str
    source: bytes
    package_path: list[str] | None
    members: dict[tuple[str, ...], bytes]  # settings and code, by their path of attributes


def users_modules() -> list[ModuleType]:
    """Those that were imported from Python files that are not installed, nor metarl's."""
    roots = [entry for entry in sys.path if isinstance(entry, str) and Path(entry).is_absolute()]
    installed = [root + os.sep for root in roots if any(Path(root).glob("*.dist-info"))]
    libraries = (sysconfig.get_path("stdlib"), *installed)
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and name == module.__name__
        and name.partition(".")[0] not in ("metarl", "__main__")
        and (file := str(vars(module).get("__file__"))).endswith(".py")
        and not (file.startswith(libraries) or "-packages" in file)
    ]


def capture(module: ModuleType) -> UserModule | None:
    file, members = str(module.__file__), {}
    for path, value in _members(module, module.__name__):
        # Code that an import hook rewrote, as pytest's does, would not run without that hook.
        if isinstance(value, CodeType) and type(module.__loader__) is not SourceFileLoader:
            continue
        with suppress(Exception):  # a worker then keeps what its own import gives
            members[path] = transport.dumps(value)
    package_path = list(module.__path__) if "__path__" in vars(module) else None
    try:
        return UserModule(file, Path(file).read_bytes(), package_path, members)
    except OSError:
        return None


def _members(owner: Any, home: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in list(vars(owner).items()):
        if isinstance(value, FunctionType | type) and value.__module__ == "__main__":
            yield (name,), value  # put there by the script
        elif isinstance(value, FunctionType) and value.__module__ == home:
            yield (name, "__code__"), value.__code__
        elif name.startswith("__") or (name.startswith("_") and isinstance(value, bool)):
            continue  # a flag such as `_connected` describes this process, not the tasks
        elif isinstance(value, type):
            own = inspect.ismodule(owner) and value.__module__ == home
            if own and not issubclass(value, enum.Enum):
                yield from (((name, *path), item) for path, item in _members(value, home))
        elif _is_setting(value):
            yield (name,), value


def _is_setting(value: Any, depth: int = 8) -> bool:
    """Plain data, as opposed to a simulator, a connection or a lock."""
    if isinstance(value, argparse.Namespace | SimpleNamespace) or dataclasses.is_dataclass(value):
        value = getattr(value, "__dict__", object())
    if isinstance(value, dict | list | tuple | set):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_is_setting(item, depth - 1) for item in items)
    if isinstance(value, np.ndarray):
        return value.nbytes <= LARGEST_SETTING
    plain = (numbers.Number, str, bytes, np.generic, enum.Enum, os.PathLike)
    return value is None or isinstance(value, plain)


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Runs a captured module's source, then sets whatever the parent had otherwise."""

    def __init__(self, modules: dict[str, UserModule]) -> None:
        self.modules = modules

    def install(self) -> None:
        sys.meta_path[:] = [self, *(f for f in sys.meta_path if not isinstance(f, Importer))]
        for name, module in list(sys.modules.items()):
            if type(module) is ModuleType and isinstance(module.__loader__, Importer):
                del sys.modules[name]  # from an earlier run, which Ray's workers outlive

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (module := self.modules.get(name)) is None:
            return None
        return importlib.util.spec_from_file_location(
            name, module.file, loader=self, submodule_search_locations=module.package_path
        )

    def exec_module(self, module: ModuleType) -> None:
        captured = self.modules[module.__name__]
        exec(compile(captured.source, captured.file, "exec", dont_inherit=True), vars(module))
        for (*owners, name), pickled in captured.members.items():
            with suppress(Exception):  # such as a function that the file no longer has
                owner: Any = module
                for step in owners:
                    owner = vars(owner)[step]
                _assign(owner, name, pickled)


def _assign(owner: Any, name: str, pickled: bytes) -> None:
    """In place where it can be, since others may already hold a dict or an object of settings."""
    old, new = getattr(owner, name, None), pickle.loads(pickled)
    if type(old) is not type(new) or isinstance(new, FunctionType | type | CodeType | enum.Enum):
        setattr(owner, name, new)
    elif isinstance(new, dict):
        old.clear()  # type: ignore[union-attr]
        old.update(new)  # type: ignore[union-attr]
    elif isinstance(new, list):
        old[:] = new  # type: ignore[index]
    elif getattr(new, "__dict__", None):
        vars(old).update(vars(new))
    else:
        setattr(owner, name, new)
