"""Runs in groups that differ only in their seeds, in a section for each task distribution."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from metarl.core.spaces import Array
from metarl.core.text import printable
from metarl.run.config import identity_in, merge
from metarl.run.history import Row, read_history
from metarl.run.run_dir import RunDir, Which
from metarl.run.stored import identity_of
from metarl.tasks import Split
from metarl.tasks.identity import Fingerprint, Identity

from .pooling import Result, settings_of, task_scores
from .statistics import Estimate, difference


@dataclass(frozen=True)
class Run:
    path: Path
    config: dict[str, Any]
    trained_on: Identity
    history: list[Row]
    steps: int  # at the checkpoint that is scored
    evaluation: Result | None  # on its own tasks
    elsewhere: list[Result]  # on others, or on those that cannot be told from its own
    split: Split = "test"
    label: str = ""  # the user's

    @classmethod
    def read(cls, run: RunDir, split: Split, checkpoint: Which | None, label: str = "") -> Self:
        """With the standard evaluations of that checkpoint on that split, the largest first."""
        steps = run.load(checkpoint).position.steps
        wanted = {"split": split, "deterministic": False, "train_steps": steps}
        standard = [
            result
            for result in sorted(run.evaluations(), key=lambda result: -result["tasks"])
            if wanted.items() <= result.items()
            and len(result["curve"]) == result["training_stages"]
        ]
        own = next((result for result in standard if result["own_tasks"]), None)
        elsewhere = [result for result in standard if not result["own_tasks"]]
        config, history = merge([run.config()]), read_history(run.path)
        return cls(run.path, config, identity_of(run), history, steps, own, elsewhere, split, label)

    @property
    def seed(self) -> int:
        return int(self.config.get("seed", 0))

    @property
    def settings(self) -> dict[str, Any]:
        return settings_of(self.config)


@dataclass
class Group:
    label: str
    runs: list[Run] = field(default_factory=list)

    @property
    def evaluations(self) -> list[Result]:
        return [run.evaluation for run in self.runs if run.evaluation]

    @property
    def metrics(self) -> list[str]:
        """The user's own, which all of its runs were scored on."""
        named = [result.get("metrics", []) for result in self.evaluations]
        return [name for name in next(iter(named), []) if all(name in each for each in named)]

    def scores(self, measure: str) -> list[Array]:
        """Each run's [task, stage] scores, or nothing if the tasks have no such measure."""
        if not any(result.get(measure) is not None for result in self.evaluations):
            return []
        if not all(measure in result["per_task"] for result in self.evaluations):
            return []
        return [np.array(result["per_task"][measure], float) for result in self.evaluations]

    def estimate(
        self, statistic: Callable[[list[Array], bool], Estimate], measure: str, stage: int = -1
    ) -> Estimate | None:
        scores = task_scores(self.evaluations, measure, stage)
        return statistic(*scores) if scores else None

    def minus(self, other: "Group", measure: str) -> Estimate | None:
        ours, theirs = (task_scores(group.evaluations, measure, -1) for group in (self, other))
        both = task_scores(self.evaluations + other.evaluations, measure, -1)
        if not (ours and theirs and both):
            return None
        return difference(ours[0], theirs[0], same_tasks=both[1])

    def curves(self, tag: str) -> list[tuple[Array, Array]]:
        logged = (
            [(row["steps"], row[tag]) for row in run.history if tag in row] for run in self.runs
        )
        return [(np.array(points)[:, 0], np.array(points)[:, 1]) for points in logged if points]


@dataclass
class Section:
    identities: list[Identity]  # all of them the same tasks
    title: str = ""
    groups: list[Group] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    transfers: list[tuple[Group, "Section"]] = field(default_factory=list)  # its runs, elsewhere

    @property
    def split(self) -> Split:
        return next((run.split for group in self.groups for run in group.runs), "test")

    def group(self, label: str) -> Group:
        label = printable(label)
        if not any(group.label == label for group in self.groups):
            self.groups.append(Group(label))
        return next(group for group in self.groups if group.label == label)


def gather(runs: Sequence[Run]) -> list[Section]:
    sections: list[Section] = []
    homes = [_section_for(run.trained_on, sections) for run in runs]
    _give_titles(sections)
    for section in sections:
        _group_seeds(
            [run for run, home in zip(runs, homes, strict=True) if home is section], section
        )
        _note_lookalikes(section, sections)
    for home, group in [(section, group) for section in sections for group in section.groups]:
        for run in group.runs:
            for result in run.elsewhere:
                _place_elsewhere(replace(run, history=[], evaluation=result), group, home, sections)
    _give_titles(sections)
    return sections


def in_sweeps(runs: Sequence[Run]) -> set[Path]:
    """The runs on those tasks where some agent appears with several settings."""
    sections: list[Section] = []
    homes = [id(_section_for(run.trained_on, sections)) for run in runs]
    variants: dict[tuple[int, str], list[dict[str, Any]]] = {}
    for run, home in zip(runs, homes, strict=True):
        variants.setdefault((home, run.settings["name"]), []).append(run.settings)
    swept = {home for (home, _), found in variants.items() if any(x != found[0] for x in found)}
    return {run.path for run, home in zip(runs, homes, strict=True) if home in swept}


def _section_for(identity: Identity, sections: list[Section]) -> Section:
    for section in sections:
        if all(identity.compare(other).same for other in section.identities):
            section.identities.append(identity)
            return section
    sections.append(Section([identity]))
    return sections[-1]


def _give_titles(sections: list[Section]) -> None:
    everyone = [{"name": s.identities[0].label, **s.identities[0].options} for s in sections]
    for section, settings in zip(sections, everyone, strict=True):
        if not section.title:
            title = printable(_label(settings, everyone))
            taken = sum(other.title.partition(" #")[0] == title for other in sections)
            section.title = f"{title} #{taken + 1}" if taken else title


def _label(ours: dict[str, Any], everyone: Iterable[dict[str, Any]]) -> str:
    """Its name, and the settings in which those of that name differ."""
    namesakes = [other for other in everyone if other["name"] == ours["name"]]
    differing = [k for k, v in ours.items() if any(other.get(k) != v for other in namesakes)]
    return ", ".join([ours["name"], *(f"{key} {ours[key]}" for key in differing)])


def _group_seeds(runs: list[Run], section: Section) -> None:
    def named(run: Run) -> dict[str, Any]:
        """A label stands for all the seeds of its settings, and never joins two agents."""
        labels = (other.label for other in runs if other.label and other.settings == run.settings)
        return (
            {"agent": run.settings["name"]}
            | run.settings
            | {"name": next(labels, run.settings["name"])}
        )

    everyone = list(map(named, runs))
    for run, settings in zip(runs, everyone, strict=True):
        section.group(_label(settings, everyone)).runs.append(run)
    for group in section.groups:
        # A copy or a repeat is no new evidence. The furthest trained and best scored one counts.
        by_seed: dict[int, Run] = {}
        for run in sorted(
            group.runs, key=lambda r: (-r.steps, -(r.evaluation or {}).get("tasks", 0))
        ):
            if (kept := by_seed.setdefault(run.seed, run)) is not run:
                section.notes.append(f"{run.path} is left out: it has the seed of {kept.path}.")
        group.runs = [by_seed[seed] for seed in sorted(by_seed)]
        section.notes += [
            f"{run.path} was trained on a Python object, and has no {run.split} scores yet. "
            "Call metarl.report(runs, tasks=...) with that object."
            for run in group.runs
            if not (run.evaluation or run.elsewhere or run.trained_on.found_as)
        ]


def _note_lookalikes(section: Section, sections: list[Section]) -> None:
    for other in sections:
        same, reason = section.identities[0].compare(other.identities[0])
        if same is None and other is not section:
            section.notes.append(
                f"These tasks cannot be told apart from {other.title}, so their runs are not "
                f"pooled: {reason}."
            )


def _place_elsewhere(run: Run, group: Group, home: Section, sections: list[Section]) -> None:
    assert run.evaluation
    stored = run.evaluation["fingerprint"]
    identity = identity_in(run.evaluation["distribution"], stored and Fingerprint(**stored))
    if run.evaluation["own_tasks"] is None:
        target = home.group(f"{group.label}, on unconfirmed tasks {identity.key}")
        reason = run.trained_on.compare(identity).reason
        home.notes.append(
            f"Tasks {identity.key} cannot be told apart from {run.path}'s own: {reason}."
        )
    else:
        section = _section_for(identity, sections)
        target = section.group(f"{group.label}, trained on {home.title}")
        if not target.runs:
            home.transfers.append((target, section))
    if all(other.path != run.path for other in target.runs):
        target.runs.append(run)
