"""A learner together with its tasks. Each paradigm, such as reinforcement learning, has its own."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch

from .agent import Learner, Metrics
from .problem import Problem
from .tasks import Split

if TYPE_CHECKING:
    from .config import Setup


@dataclass(frozen=True)
class Request:
    """What `metarl eval` was asked for."""

    split: Split
    count: int | None
    stages: int
    seed: int
    deterministic: bool
    trained_on: Problem


class Experiment(ABC):
    """What the commands drive. Its randomness must follow from `iteration`, so that runs resume."""

    learner: Learner[Any]

    @classmethod
    @abstractmethod
    def open(
        cls, setup: "Setup", ray: str | None, training: bool = False
    ) -> AbstractContextManager[Self]:
        """With the learner on its device, and any workers running."""

    @staticmethod
    @abstractmethod
    def for_use(learner: Any, seed: int) -> Any:
        """What `metarl.load` returns."""

    @abstractmethod
    def train_step(self, iteration: int, progress: float) -> tuple[int, dict[str, float]]:
        """The steps taken, and metrics by their TensorBoard tags."""

    @abstractmethod
    def validate(self) -> tuple[list[float], dict[str, float]]:
        """A score, higher being better and later entries breaking ties, and metrics."""

    @abstractmethod
    def evaluate(self, request: Request) -> tuple[dict[str, Any], dict[str, Any]]:
        """The figures that `metarl eval` prints, and the details that it only stores."""

    @abstractmethod
    def headline(self, metrics: dict[str, float]) -> str:
        """A few words for the progress bar."""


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
