"""Runs, gathered into groups that differ only in their seeds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..config import AN_OBJECT, merge
from ..history import Row, read_history
from ..results import evaluate
from ..run_dir import PathLike, RunDir
from ..spaces import Array

INCIDENTAL = {"seed", "workers", "device", "jobs", "validations", "validation_tasks"}


@dataclass
class Run:
    path: Path
    config: dict[str, Any]
    history: list[Row]
    evaluation: dict[str, Any] | None  # on the test split, with per-task scores

    def settings(self, table: str) -> dict[str, Any]:
        if table == "tasks":
            return dict(self.config["tasks"])
        budget = {k: v for k, v in self.config.items() if k not in {"agent", "tasks", *INCIDENTAL}}
        return {k: v for k, v in (self.config["agent"] | budget).items() if v is not None}


@dataclass
class Group:
    label: str
    runs: list[Run] = field(default_factory=list)

    @property
    def evaluations(self) -> list[dict[str, Any]]:
        return [run.evaluation for run in self.runs if run.evaluation]

    def scores(self, measure: str) -> list[Array]:
        """Each run's [task, stage] scores, or nothing if the tasks have no such measure."""
        measured = [result for result in self.evaluations if result.get(measure) is not None]
        return [np.array(result["per_task"][measure], float) for result in measured]

    def curves(self, tag: str) -> list[tuple[Array, Array]]:
        logged = (
            [(row["steps"], row[tag]) for row in run.history if tag in row] for run in self.runs
        )
        return [(np.array(points)[:, 0], np.array(points)[:, 1]) for points in logged if points]


def gather(paths: Iterable[PathLike]) -> dict[str, list[Group]]:
    """For each task distribution, its groups."""
    directories = {run.path.resolve(): run for path in paths for run in _find(Path(path))}
    runs = [
        Run(run.path, merge([run.config()]), read_history(run.path), _evaluation(run))
        for run in directories.values()
    ]
    return {section.label: _group(section.runs, "agent") for section in _group(runs, "tasks")}


def _find(path: Path) -> Iterator[RunDir]:
    for directory in sorted(file.parent for file in path.rglob("run.json")) or [path]:
        yield RunDir.open(directory)


def _group(runs: Sequence[Run], table: str) -> list[Group]:
    """Labelled by name, and by the settings in which groups of one name differ."""
    groups: dict[str, Group] = {}
    everyone = [run.settings(table) for run in runs]
    for run, ours in zip(runs, everyone, strict=True):
        namesakes = [other for other in everyone if other["name"] == ours["name"]]
        differing = [k for k, v in ours.items() if any(other.get(k) != v for other in namesakes)]
        label = ", ".join([ours["name"], *(f"{key} {ours[key]}" for key in differing)])
        groups.setdefault(label, Group(label)).runs.append(run)
    return list(groups.values())


def _evaluation(run: RunDir) -> dict[str, Any] | None:
    """The largest standard test evaluation of the best checkpoint, made now if there is none."""
    wanted = {"split": "test", "checkpoint": "best", "deterministic": False}
    wanted["train_steps"] = run.load("best").position.steps
    stored = [
        result
        for result in run.evaluations()
        if wanted.items() <= result.items() and len(result["curve"]) == result["training_stages"]
    ]
    if stored:
        return max(stored, key=lambda result: result["tasks"])
    return None if run.config()["tasks"]["name"] == AN_OBJECT else evaluate(run.path, per_task=True)
