"""A digest of each task that a run has trained on, against which `held_out` is checked.

Built-in families keep none. Their splits are known, and they draw millions of tasks.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from metarl.core.spaces import Array
from metarl.tasks import Task, TaskDistribution
from metarl.tasks.digests import task_digests

POOL_DRAWS = 500


def training_pool(tasks: TaskDistribution) -> Array:
    """Enough of the training split to cover a small pool, even one that training has not used."""
    return task_digests(tasks.sample(POOL_DRAWS, "train"))


def classes_as_tasks(classes: Iterable[str]) -> list[Task]:
    """For few-shot tasks, where it is the classes that are held out."""
    return [{"class": name} for name in classes]


def append(file: Path, digests: Array) -> None:
    with file.open("ab") as record:
        record.truncate(record.tell() - record.tell() % 8)  # what a kill left of the last digest
        record.write(np.unique(digests).tobytes())


def read(file: Path) -> Array:
    return np.fromfile(file, "<u8", count=file.stat().st_size // 8)


def are_held_out(tasks: Sequence[Task], trained: Array) -> bool | None:
    """None if some of the tasks cannot be compared."""
    digests = task_digests(tasks)
    if np.isin(digests[digests != 0], trained).any():
        return False
    return True if digests.all() and trained.all() else None
