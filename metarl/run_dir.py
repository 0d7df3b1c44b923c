"""A run on disk. It holds no absolute path, so it can be moved."""

import importlib.metadata
import json
import os
import platform
import re
import shlex
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

import filelock
import msgspec
import tomli_w

from .checkpoint import Checkpoint
from .config import read_layer
from .errors import RunError, UsageError
from .problem import Problem

FORMAT = 1
Which = Literal["best", "latest"]
PathLike = str | os.PathLike[str]


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever happens, `path` holds either its old content or all of the new."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if partial.exists():
            partial.unlink()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except msgspec.MsgspecError as error:
        raise UsageError(f"{path} is damaged: {error}") from None


class RunDir:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config_file = self.path / "config.toml"
        self.manifest_file = self.path / "run.json"

    @classmethod
    def open(cls, path: PathLike) -> Self:
        run = cls(path)
        if not (run.config_file.is_file() and run.manifest_file.is_file()):
            raise UsageError(f"{run.path} is not a run: it has no config.toml and run.json")
        if (version := run.manifest()["format"]) > FORMAT:
            raise UsageError(
                f"{run.path} has run format {version}, and this metarl reads up to {FORMAT}: "
                "upgrade metarl"
            )
        return run

    @classmethod
    def claim(cls, *words: object) -> Self:
        """Make a directory under runs/, named after `words`, that no other process has made."""
        stem = re.sub(r"[^\w.-]+", "-", "-".join(map(str, words))).strip("-")
        for attempt in count(1):
            path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
            try:
                path.mkdir(parents=True)
                return cls(path)
            except FileExistsError:
                continue
            except OSError as error:
                raise UsageError(f"cannot make {path}: {error.strerror}") from None
        raise AssertionError

    def require_empty(self) -> None:
        """What a run killed before it wrote its config.toml left behind does not count."""
        if self.path.is_file():
            raise UsageError(f"{self.path} is a file; give a new directory")
        if self.config_file.exists():
            raise UsageError(f"{self.path} already holds a run; resume it, or give a new directory")
        names = {entry.name for entry in self.path.glob("*") if entry.suffix != ".partial"}
        if names and not (".lock" in names and names <= {".lock", "run.json"}):
            raise UsageError(f"{self.path} is not empty; give a new directory")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """The lock is the operating system's, so it ends with the process that holds it."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(f"another process is training in {self.path}") from None
        except OSError as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            for partial in self.path.glob(".*.partial"):
                partial.unlink()
            yield
        finally:
            lock.release()

    def create(self, config: Mapping[str, Any], manifest: Mapping[str, Any]) -> None:
        packages = ("metarl", "torch", "numpy", "gymnasium", "mujoco", "metaworld")
        versions = {name: importlib.metadata.version(name) for name in packages}
        provenance = {
            "format": FORMAT,
            "command": shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]),
            "versions": {"python": platform.python_version(), **versions},
        }
        write_atomically(
            self.manifest_file, json.dumps({**provenance, **manifest}, indent=1).encode()
        )
        self.write_config(config)

    def manifest(self) -> dict[str, Any]:
        manifest = _read_json(self.manifest_file)
        if not isinstance(manifest.get("format"), int):
            raise UsageError(f"{self.manifest_file} is damaged: it states no format")
        return manifest

    def problem(self) -> Problem:
        try:
            return Problem.from_json(self.manifest()["problem"])
        except (KeyError, TypeError) as error:
            raise UsageError(f"{self.manifest_file} is damaged: {error!r}") from None

    def config(self) -> dict[str, Any]:
        return read_layer(self.config_file)

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_atomically(self.config_file, tomli_w.dumps(config).encode())

    def checkpoint_file(self, which: Which) -> Path:
        return self.path / f"{which}.safetensors"

    def save(self, which: Which, checkpoint: Checkpoint) -> None:
        write_atomically(self.checkpoint_file(which), checkpoint.to_bytes())

    def load(self, which: Which) -> Checkpoint:
        """Until a run has been validated, its best checkpoint is its latest."""
        if which not in ("best", "latest"):
            raise UsageError(f"checkpoint cannot be {which!r}: choose from best, latest")
        if self.checkpoint_file(which).exists():
            return Checkpoint.read(self.checkpoint_file(which))
        if which == "best" and (latest := self.load("latest")).position.best_score is None:
            return latest
        raise UsageError(f"{self.path} has no {self.checkpoint_file(which).name}")

    def save_evaluation(self, result: Mapping[str, Any]) -> None:
        noise = "-deterministic" if result["deterministic"] else ""
        name = "{split}-{checkpoint}-{tasks}tasks-{stages}stages-seed{seed}{noise}.json".format(
            **result, stages=len(result["curve"]), noise=noise
        )
        write_atomically(self.path / "evaluations" / name, json.dumps(result).encode())

    def evaluations(self) -> list[dict[str, Any]]:
        return [_read_json(path) for path in sorted(self.path.glob("evaluations/*.json"))]
