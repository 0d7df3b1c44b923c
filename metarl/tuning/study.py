"""A study's record: every trial and its score, in one file that is rewritten whole."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import numpy as np

from metarl.core.errors import UsageError
from metarl.run.files import read_json, write_atomically

from .space import Settings

FILE, FORMAT = "study.json", 1


@dataclass
class Trial:
    number: int
    settings: Settings
    chosen_by: str
    seed: int = 0
    repeats: int | None = None  # the number of the trial whose settings it runs on a fresh seed
    state: Literal["running", "finished", "stopped", "failed"] = "running"
    curve: list[float | None] = field(default_factory=list)  # its validations; None if diverged
    score: float | None = None
    seconds: float = 0.0
    error: str = ""


@dataclass
class Study:
    agent: str
    tasks: str
    request: dict[str, Any]  # what must stay the same when it is resumed
    meta_features: dict[str, float]
    steps: int | None = None  # of each trial
    trial_minutes: float | None = None  # at most, where the study's own are limited
    seconds: float = 0.0
    trials: list[Trial] = field(default_factory=list)
    portable: list[Settings] = field(default_factory=list)  # each trial's, for later studies
    format: int = FORMAT

    @classmethod
    def read(cls, folder: Path) -> Self:
        content = read_json(folder / FILE)
        if content.get("format", FORMAT) != FORMAT:
            raise UsageError(f"{folder / FILE} is of a newer format: upgrade metarl")
        try:
            return msgspec.convert(content, cls)
        except msgspec.ValidationError as error:
            raise UsageError(f"{folder / FILE} is damaged: {error}") from None

    def save(self, folder: Path) -> None:
        write_atomically(folder / FILE, json.dumps(self, default=vars, indent=1).encode())

    @property
    def searched(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.repeats is None]

    def leaders(self, count: int) -> list[Trial]:
        finished = [t for t in self.searched[1:] if t.state == "finished" and t.score is not None]
        return sorted(finished, key=lambda trial: -(trial.score or 0))[:count]

    def fresh_scores(self) -> dict[int, list[float]]:
        """By the number of the trial that was run again. A failure counts as the worst of all."""
        scores: dict[int, list[float]] = {}
        for trial in self.trials:
            if trial.repeats is not None and trial.state != "running":
                score = -math.inf if trial.score is None else trial.score
                scores.setdefault(trial.repeats, []).append(score)
        return scores

    def winner(self) -> Trial:
        """Trial 0, the defaults, unless another beat it on each fresh seed."""
        scores = self.fresh_scores()
        baseline = scores.get(0, [])
        ahead = [
            number
            for number, found in scores.items()
            if len(found) == len(baseline) and all(np.greater(found, baseline))
        ]
        return self.trials[max(ahead, key=lambda number: np.mean(scores[number]), default=0)]


def score_in(figures: Mapping[str, Any]) -> float | None:
    """Higher is better. Success comes first where it is flagged, and the return breaks its ties."""
    if figures.get("accuracy") is not None:
        return float(figures["accuracy"])
    if figures.get("mse") is not None:
        return -float(figures["mse"])
    if (total := figures.get("return")) is None:
        return None
    success = figures.get("success")
    return float(total if success is None else success + math.asinh(total) / 1e5)


def validation_figures(metrics: Mapping[str, float]) -> dict[str, float]:
    """Of a logged point, under the names that `score_in` reads. Empty if it did not validate."""
    tags: Iterable[str] = (tag for tag in metrics if tag.startswith("validation/"))
    return {tag.removeprefix("validation/").removesuffix("_after"): metrics[tag] for tag in tags}
