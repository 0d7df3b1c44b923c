"""A run on disk. It holds no absolute path, so it can be moved."""

import importlib.metadata
import json
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

import filelock

from metarl.core.errors import UsageError
from metarl.core.problem import Problem
from metarl.tasks.digests import digest
from metarl.tasks.identity import Fingerprint

from .checkpoint import Checkpoint
from .files import PathLike, read_json, read_toml, write_atomically, write_toml
from .migrations import FORMAT, migrated_evaluation, migrated_manifest
from .problem_record import problem_from_json, problem_to_json
from .replay_files import ReplayFiles

Which = Literal["best", "latest"]


class RunDir:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config_file = self.path / "config.toml"
        self.manifest_file = self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.trained_tasks_file = self.path / "trained-tasks.bin"
        self.inherited_tasks_file = self.path / "inherited-tasks.bin"  # of a run it started from
        self.replay = ReplayFiles(self.path / "replay")
        try:
            self.config_file.exists()
        except OSError as error:
            raise UsageError(f"cannot use {self.path}: {error.strerror}") from None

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
        stem = re.sub(r"[^\w.-]+", "-", "-".join(str(word)[:60] for word in words)).strip("-")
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
        """What a run that died before its first batch left behind does not count."""
        if self.path.is_file():
            raise UsageError(f"{self.path} is a file; give a new directory")
        if self.config_file.exists() and not self._never_began():
            raise UsageError(f"{self.path} already holds a run; resume it, or give a new directory")
        entries = {entry for entry in self.path.glob("*") if entry.suffix != ".partial"}
        if entries and entries - set(self._training_files()) != {self.path / ".lock"}:
            raise UsageError(f"{self.path} is not empty; give a new directory")

    def _never_began(self) -> bool:
        if self.has_progress():
            return False
        # An agent that needs no training is finished with its checkpoint, and logs nothing.
        finished = self.checkpoint_file("latest").exists() and not self.metrics_file.exists()
        return self.manifest_file.exists() and not finished

    def has_progress(self) -> bool:
        """Whether any of its files shows that a batch was ever collected."""
        return (
            self.checkpoint_file("best").exists()
            or (self.metrics_file.exists() and self.metrics_file.stat().st_size > 0)
            or (self.checkpoint_file("latest").exists() and self.load("latest").position.steps > 0)
        )

    def _training_files(self) -> list[Path]:
        named = [self.config_file, self.manifest_file, self.metrics_file, self.trained_tasks_file]
        named += [self.inherited_tasks_file, self.replay.folder]
        checkpoints = [self.checkpoint_file("best"), self.checkpoint_file("latest")]
        return [*checkpoints, *self.path.glob("events.out.tfevents.*.metarl"), *named]

    def clear(self) -> None:
        shutil.rmtree(self.replay.folder, ignore_errors=True)
        for file in self._training_files():
            file.unlink(missing_ok=True)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Where the file system has locks, this one ends with the process that holds it."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(
                f"another process is training in {self.path}; if it was killed on a file system "
                f"without locks, delete {lock.lock_file}"
            ) from None
        except OSError as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            for partial in [*self.path.glob(".*.partial"), *self.replay.folder.glob(".*.partial")]:
                partial.unlink()
            yield
        finally:
            lock.release()

    def write_manifest(self, problem: Problem, fingerprint: Fingerprint | None) -> None:
        packages = ("metarl", "torch", "numpy", "gymnasium", "mujoco", "metaworld")
        versions = {name: importlib.metadata.version(name) for name in packages}
        self.update_manifest(
            {
                "format": FORMAT,
                "command": shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]),
                "versions": {"python": platform.python_version(), **versions},
                "problem": problem_to_json(problem),
                "fingerprint": fingerprint and vars(fingerprint),
            }
        )

    def update_manifest(self, manifest: Mapping[str, Any]) -> None:
        write_atomically(self.manifest_file, json.dumps(manifest, indent=1).encode())

    def manifest(self) -> dict[str, Any]:
        manifest = read_json(self.manifest_file)
        if not isinstance(manifest.get("format"), int):
            raise UsageError(f"{self.manifest_file} is damaged: it states no format")
        return migrated_manifest(manifest)

    def problem(self) -> Problem:
        try:
            return problem_from_json(self.manifest()["problem"])
        except (KeyError, TypeError) as error:
            raise UsageError(f"{self.manifest_file} is damaged: {error!r}") from None

    def fingerprint(self) -> Fingerprint | None:
        try:
            stored = self.manifest().get("fingerprint")
            return Fingerprint(**stored) if stored else None
        except TypeError as error:
            raise UsageError(f"{self.manifest_file} is damaged: {error}") from None

    def config(self) -> dict[str, Any]:
        return read_toml(self.config_file)

    def write_config(self, config: dict[str, Any]) -> None:
        write_toml(self.config_file, config)

    def checkpoint_file(self, which: Which) -> Path:
        return self.path / f"{which}.safetensors"

    def has_checkpoint(self) -> bool:
        return self.checkpoint_file("latest").exists() or self.checkpoint_file("best").exists()

    def save(self, which: Which, checkpoint: Checkpoint) -> None:
        """In this order, the latest checkpoint has its replayed trials wherever a kill falls."""
        content = checkpoint.to_bytes()
        if which == "latest":
            self.replay.append(checkpoint.unsaved_trials)
        write_atomically(self.checkpoint_file(which), content)
        if which == "latest":
            self.replay.keep_only(*checkpoint.position.replay_steps)

    def default_checkpoint(self) -> Which:
        """The latest, unless the best beat it beyond the noise.

        Format 1 kept too little to test that, and its runs keep the best that they always had.
        """
        if not self.checkpoint_file("latest").exists():
            return "best"
        position = self.load("latest").position
        return "latest" if position.best_wins is False or position.best_score is None else "best"

    def load(self, which: Which | None) -> Checkpoint:
        """Until a run has been validated, its best checkpoint is its latest."""
        if which not in ("best", "latest", None):
            raise UsageError(f"checkpoint cannot be {which!r}: choose from best, latest")
        which = which or self.default_checkpoint()
        if self.checkpoint_file(which).exists():
            return Checkpoint.read(self.checkpoint_file(which))
        if which == "best" and (latest := self.load("latest")).position.best_score is None:
            return latest
        raise UsageError(f"{self.path} has no {self.checkpoint_file(which).name}")

    def save_evaluation(self, result: Mapping[str, Any]) -> None:
        """A score replaces only one that was made in the same way, on the run's own tasks."""
        content = json.dumps(result)
        name = "{split}-{checkpoint}-{tasks}tasks-{stages}stages-seed{seed}".format(
            **result, stages=len(result["curve"])
        )
        name += "-deterministic" * result["deterministic"]
        if not result["own_tasks"]:
            name += f"-on-{digest(content).hex()[:8]}"
        write_atomically(self.path / "evaluations" / f"{name}.json", content.encode())

    def evaluations(self) -> list[dict[str, Any]]:
        files = sorted(self.path.glob("evaluations/*.json"))
        return [migrated_evaluation(read_json(file)) for file in files]
