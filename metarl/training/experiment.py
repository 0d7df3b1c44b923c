"""A learner together with its tasks. Each paradigm, such as reinforcement learning, has its own."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch

from metarl.core.hardware import keep_freed_memory, pick_device
from metarl.core.learner import Learner, Metrics
from metarl.core.spaces import Array
from metarl.run.config import Setup
from metarl.tasks import Split, Task, TaskDistribution
from metarl.tasks.identity import Fingerprint, is_built_in


@dataclass(frozen=True)
class Request:
    """What `metarl eval` was asked for."""

    tasks: Sequence[Task]
    stages: int
    seed: int
    deterministic: bool


class Iteration(NamedTuple):
    steps: int
    metrics: dict[str, float]  # by their TensorBoard tags
    tasks: Sequence[Task]


class Validation(NamedTuple):
    task_scores: Array  # [measure, task]: higher is better, and later measures break ties
    metrics: dict[str, float]


class Experiment(ABC):
    """What the commands drive. Its randomness must follow from `iteration`, so that runs resume."""

    learner: Learner[Any]
    tasks: TaskDistribution

    @classmethod
    @abstractmethod
    def open(
        cls, setup: Setup, ray: str | None, training: bool = False, seconds: float = math.inf
    ) -> AbstractContextManager[Self]:
        """With the learner on its device, and any workers running. `seconds` is the time budget."""

    @staticmethod
    @abstractmethod
    def for_use(learner: Any, seed: int) -> Any:
        """What `metarl.load` returns."""

    @abstractmethod
    def train_step(self, iteration: int, progress: float) -> Iteration: ...

    @abstractmethod
    def validate(self) -> Validation: ...

    @abstractmethod
    def default_count(self, split: Split) -> int:
        """How many tasks `metarl eval` scores."""

    @abstractmethod
    def evaluate(self, request: Request) -> tuple[dict[str, Any], dict[str, Any]]:
        """The figures that `metarl eval` prints, and the details that it only stores."""

    @abstractmethod
    def probe(self) -> list[list[float]]:
        """Twice over, a few numbers that depend on what the tasks do, and not on the learner."""

    @abstractmethod
    def headline(self, metrics: dict[str, float]) -> str:
        """A few words for the progress bar."""

    def finds_sparse_rewards(self) -> bool:
        """For tasks that do not say. A new run's defaults depend on it."""
        return False

    def fingerprint(self) -> Fingerprint | None:
        return (
            None if is_built_in(self.tasks.found_as) else Fingerprint.of(self.tasks, self.probe())
        )


def place_learner(setup: Setup) -> None:
    keep_freed_memory()
    setup.agent.to(pick_device(setup.run.device))


def as_floats(metrics: Metrics) -> dict[str, float]:
    """With one wait for the GPU, not one for each metric."""
    remote = {k: v for k, v in metrics.items() if isinstance(v, torch.Tensor) and not v.is_cpu}
    fetched = torch.stack([v.detach().float() for v in remote.values()]).tolist() if remote else []
    local = {
        k: v.item() if isinstance(v, torch.Tensor) else v
        for k, v in metrics.items()
        if k not in remote
    }
    return local | dict(zip(remote, fetched, strict=True))
