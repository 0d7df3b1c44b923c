"""How one task distribution is told from another, in any process and on any day.

A built-in family is its name and options. A user's is known by what it does: the tasks that it
draws, and a probe of what its environments return.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, get_args

import numpy as np

from metarl.core.options import option_values

from .digests import Opaque, code_digest, digest
from .distribution import Split, TaskDistribution

DRAWS = 64  # from each split
NAMING = "give them a name, as in GymTasks(..., name=...), to say which tasks are the same"


class Verdict(NamedTuple):
    same: bool | None  # None where the two cannot be told apart
    reason: str = ""


@dataclass(frozen=True)
class Fingerprint:
    """`draws` and `probe` are None where they do not repeat, and so say nothing."""

    name: str  # the user's own, if any
    about: str  # for people
    horizon: int
    draws: str | None
    probe: list[float] | None
    code: str

    @classmethod
    def of(cls, tasks: TaskDistribution, probes: list[list[float]]) -> Self:
        """`probes` are two attempts at the same measurements."""
        kind, definition = tasks._definition()
        sample = [tasks.sample(DRAWS, split) for split in get_args(Split)]
        try:
            # In single precision, since CPUs differ in the last digit of a sine or a logarithm.
            repeats = digest(sample[0]) == digest(tasks.sample(DRAWS))
            draws = digest(sample, np.float32).hex() if repeats else None
        except Opaque:
            draws = None
        options = [v for v in option_values(tasks).values() if isinstance(v, int | float | str)]
        return cls(
            name=str(tasks.name),
            about=", ".join([kind, *_ranges(sample[0])]),
            horizon=int(tasks.horizon),
            draws=draws,
            probe=probes[0] if _close(*probes) else None,
            code=digest([kind, code_digest(definition), repr(options)]).hex(),
        )

    def compare(self, other: Self) -> Verdict:
        if self.name != other.name:
            return Verdict(False, f"one is named {self.name!r}, and the other {other.name!r}")
        if self.horizon != other.horizon:
            return Verdict(False, f"their horizons are {self.horizon} and {other.horizon}")
        if self.draws and other.draws and self.draws != other.draws:
            return Verdict(False, "they draw different tasks")
        if self.probe and other.probe and not _close(self.probe, other.probe):
            return Verdict(False, "their environments answer the same actions differently")
        if self.name:
            return Verdict(True)
        if not (self.draws and other.draws):
            return Verdict(None, f"their tasks are unseeded, or are not plain data; {NAMING}")
        if not (self.probe and other.probe):
            return Verdict(None, f"their environments do not repeat from a seed; {NAMING}")
        if self.code != other.code:
            return Verdict(None, f"they behave alike, but their code differs; {NAMING}")
        return Verdict(True)


@dataclass(frozen=True)
class Identity:
    found_as: str  # a registry name, a module:attribute, or nothing for an object
    options: dict[str, Any] = field(default_factory=dict)
    fingerprint: Fingerprint | None = None  # of users' tasks, except in runs of format 1

    @property
    def built_in(self) -> bool:
        return is_built_in(self.found_as)

    @property
    def label(self) -> str:
        if self.fingerprint is None:
            return self.found_as or "unnamed tasks"
        return self.fingerprint.name or self.found_as or self.fingerprint.about

    @property
    def key(self) -> str:
        """A few characters for file names and labels."""
        return digest(ascii(self)).hex()[:8]

    def compare(self, other: Self) -> Verdict:
        if self.fingerprint and other.fingerprint:
            return self.fingerprint.compare(other.fingerprint)
        if self.found_as and self.found_as == other.found_as:
            # An option that only one has was added later, with a default that changes nothing.
            for name in self.options.keys() & other.options.keys():
                if (ours := self.options[name]) != (theirs := other.options[name]):
                    return Verdict(
                        False, f"tasks.{name} is {ours} in one, and {theirs} in the other"
                    )
            return Verdict(True)
        if self.built_in or other.built_in or (self.found_as and other.found_as):
            return Verdict(False, f"one is {self.label}, and the other {other.label}")
        return Verdict(None, "the run is of format 1, which kept no record of its tasks")


def is_built_in(found_as: str) -> bool:
    return bool(found_as) and ":" not in found_as


def _close(first: list[float], second: list[float]) -> bool:
    return len(first) == len(second) and np.allclose(first, second, rtol=1e-4, atol=1e-9)


def _ranges(tasks: list[dict[str, Any]], most: int = 3) -> list[str]:
    """Such as "g 4.1 to 9.9"."""
    found = []
    for key in tasks[0]:
        with suppress(ValueError, TypeError, KeyError):  # not numbers, or not in every task
            values = np.array([task[key] for task in tasks], float)
            found.append(f"{key} {values.min():.3g} to {values.max():.3g}")
    return found[:most]
