"""Where the tasks of each split come from: a list, a drawing function, or a share of one list."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, get_args

from numpy.random import Generator

from metarl.core import seeding
from metarl.core.errors import UsageError
from metarl.core.problem import Task

from .digests import task_digests
from .distribution import Split, balanced

Source = Sequence[Task] | Callable[[Generator], Task]
HELD_OUT_SHARE = 0.15  # of a shared list, for validation and for testing


class Splits:
    """A split with no source of its own shares `sample` or, without that, `train`."""

    def __init__(self, sample: Source | None, **own: Source | None) -> None:
        self.own = {name: _checked(name, found) for name, found in own.items() if found is not None}
        if sample is None and "train" not in self.own:
            raise UsageError("GymTasks needs tasks: give sample, or train, validation and test")
        self.shared = self.own.pop("train") if sample is None else _checked("sample", sample)
        self.sharing = [split for split in get_args(Split) if split not in self.own]
        if not self.sharing:
            raise UsageError("sample would go unused beside train, validation and test")
        if isinstance(self.shared, list) and len(self.sharing) > 1:
            self.shared = _distinct(self.shared)
            if len(self.shared) < len(self.sharing):
                raise UsageError(
                    f"{len(self.shared)} different tasks are too few to split; give train, "
                    "validation and test a list each, which may be the same one"
                )

    def source(self, split: Split, seed: int) -> Source:
        if split in self.own or callable(self.shared) or len(self.sharing) == 1:
            return self.own.get(split, self.shared)
        order = seeding.stream(seed, "splits").permutation(len(self.shared)).tolist()
        size, start = max(round(HELD_OUT_SHARE * len(order)), 1), 0
        if "train" not in self.sharing:
            size = len(order) // 2
        for name in reversed(self.sharing):  # the first of them takes what is left
            stop = len(order) if name == self.sharing[0] else start + size
            if name == split:
                break
            start = stop
        return [self.shared[index] for index in sorted(order[start:stop])]

    def draw(self, count: int, split: Split, seed: int, rng: Generator) -> list[Task]:
        source = self.source(split, seed)
        if not callable(source):
            return balanced(source, count, rng)
        name = split if split in self.own else "sample"
        return [_as_task(source(rng), f"{name} must return a dict") for _ in range(count)]


def _checked(name: str, source: Any) -> Source:
    if callable(source):
        return source  # type: ignore[no-any-return]
    if isinstance(source, str | Mapping) or not isinstance(source, Iterable):
        raise UsageError(f"{name} must be a list of tasks or a function of rng, not {source!r}")
    if not (tasks := [_as_task(task, f"each task of {name} must be a dict") for task in source]):
        raise UsageError(f"{name} is an empty list")
    return tasks


def _as_task(task: Any, rule: str) -> Task:
    if not isinstance(task, dict):
        raise UsageError(f"{rule}, such as {{'goal': {task!r}}}")
    return task


def _distinct(tasks: list[Task]) -> list[Task]:
    """A task that is listed twice must not land in two splits."""
    digests = task_digests(tasks).tolist()
    return list({key or id(task): task for key, task in zip(digests, tasks, strict=True)}.values())
