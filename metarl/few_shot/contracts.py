"""A task is a support set to learn from and a query set to be scored on."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from numpy.random import Generator
from torch import Tensor

from metarl.core.errors import UsageError
from metarl.core.learner import Learner, Metrics
from metarl.core.limits import require_memory
from metarl.core.options import Count, option
from metarl.tasks import BatchEnv, Split, Task, TaskDistribution

PARADIGM = "few-shot supervised learning"


@dataclass(frozen=True)
class Examples:
    support_x: Tensor  # [task, example, *input]
    support_y: Tensor  # [task, example] labels, or [task, example, output] values
    query_x: Tensor
    query_y: Tensor
    classes: Tensor | None = None  # [task, label], each label's number among its split's classes

    def __len__(self) -> int:
        return len(self.support_x)

    def __getitem__(self, tasks: slice) -> Self:
        return self._map(lambda tensor: tensor[tasks])

    def to(self, device: torch.device) -> Self:
        return self._map(lambda tensor: tensor.to(device))

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, **{name: change(x) for name, x in vars(self).items() if x is not None})


def losses(output: Tensor, y: Tensor) -> Tensor:
    """[..., example]: the squared error of values, or the cross-entropy of labels."""
    if y.is_floating_point():
        return (output - y).square().mean(-1)
    return -output.log_softmax(-1).gather(-1, y.unsqueeze(-1)).squeeze(-1)


@dataclass
class FewShotTasks(TaskDistribution):
    """`observation_space` is an input's. `action_space` is `Discrete(ways)`, or a value's `Box`."""

    shots: Count = option(5, "support examples, for each class if there are classes")
    queries: Count = option(10, "query examples, likewise")

    paradigm = PARADIGM
    horizon = 1

    @abstractmethod
    def examples(self, tasks: Sequence[Task]) -> Examples: ...

    def prepare(self) -> None:
        """Read what training needs, so that bad data is found before a run is made."""

    def with_ways(self, ways: int) -> Self:
        """The same tasks with up to this many classes in each, for training."""
        raise UsageError("agent.train_ways needs tasks with classes")

    def picture(self) -> Examples | None:
        """For one input and one output: a test task whose queries trace its whole function."""
        return None

    def features(self, task: Task) -> Sequence[float]:
        return []

    def run_defaults(self) -> dict[str, Any]:
        return {"steps": 100_000, "jobs": 1, "validation_tasks": 500}

    def _task_bytes(self) -> int:
        """Without drawing one, which may already be too much."""
        return 300 + 40 * max(self.shots + self.queries, self.horizon)

    def _classes_in(self, tasks: Sequence[Task]) -> set[str] | None:
        return {name for task in tasks for name in task.get("classes", ())} or None

    def sample(self, count: int, split: Split = "train", seed: int = 0) -> list[Task]:
        require_memory(count * self._task_bytes(), f"{count} tasks", "tasks.shots or tasks.queries")
        return super().sample(count, split, seed)

    def make_env(self, tasks: Sequence[Task], rng: Generator) -> BatchEnv:
        raise UsageError(f"{self.found_as or 'this'} is {PARADIGM}, and has no episodes to play")


class FewShotLearner[ConfigT](Learner[ConfigT]):
    """Its stages are 0, 1, 2... gradient steps on the support set."""

    paradigm = PARADIGM
    tasks_per_batch: int
    train_ways = 0  # unless it trains with other than the tasks' own

    def batch_shape(self) -> dict[str, int]:
        return {"tasks_per_batch": self.tasks_per_batch}

    @abstractmethod
    def predict(self, examples: Examples, stages: int) -> Tensor:
        """[task, stage, query, output] logits or values. It must not read `query_y`."""

    @abstractmethod
    def train_step(self, examples: Examples, progress: float) -> Metrics: ...
