"""What an agent may know of a task distribution, and of the tasks in one batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from gymnasium import Space
from gymnasium.spaces import Discrete, flatdim
from torch import Tensor

from . import spaces
from .errors import UsageError
from .options import Count, convert
from .tasks import Split, Task, TaskDistribution


@dataclass(frozen=True)
class Problem:
    """The shape of a distribution. A run stores it, so an agent loads without its tasks."""

    observation_space: Space[Any]
    action_space: Space[Any]
    horizon: int
    feature_size: int = 0
    groups: tuple[str, ...] = ("",)
    kind: str = ""

    @classmethod
    def of(cls, tasks: TaskDistribution) -> Self:
        for attribute in ("observation_space", "action_space", "horizon"):
            if not hasattr(tasks, attribute):
                raise UsageError(f"{type(tasks).__name__} does not state its {attribute}")
        spaces.require_supported(tasks.observation_space, tasks.action_space)
        sizes = {len(tasks.features(task)) for task in tasks.sample(32)}
        return cls(
            tasks.observation_space,
            tasks.action_space,
            convert("horizon", tasks.horizon, Count),
            feature_size=sizes.pop() if len(sizes) == 1 else 0,
            groups=tuple(tasks.groups()),
            kind=tasks.kind,
        )

    @cached_property
    def observation_size(self) -> int:
        return int(flatdim(self.observation_space))

    @cached_property
    def action_size(self) -> int:
        return int(flatdim(self.action_space))

    @property
    def discrete(self) -> bool:
        return isinstance(self.action_space, Discrete)

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": spaces.to_json(self.observation_space),
            "action_space": spaces.to_json(self.action_space),
            "horizon": self.horizon,
            "feature_size": self.feature_size,
            "groups": list(self.groups),
            "kind": self.kind,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        parsed: dict[str, Any] = {
            "observation_space": spaces.from_json(stored["observation_space"]),
            "action_space": spaces.from_json(stored["action_space"]),
            "groups": tuple(stored["groups"]),
        }
        return cls(**stored | parsed)


@dataclass(frozen=True)
class TaskBatch:
    """Tasks that are met together. They are described only if an agent asks."""

    tasks: Sequence[Task]
    features_of: Callable[[Task], Sequence[float]]
    group_of: Callable[[Task], str]

    @classmethod
    def sample(cls, distribution: TaskDistribution, count: int, split: Split, seed: int) -> Self:
        return cls(
            distribution.sample(count, split, seed), distribution.features, distribution.group
        )

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, part: slice) -> Self:
        return replace(self, tasks=self.tasks[part])

    @cached_property
    def features(self) -> Tensor:  # [task, feature]
        return torch.tensor([list(self.features_of(task)) for task in self.tasks]).float()

    @cached_property
    def groups(self) -> list[str]:
        return [self.group_of(task) for task in self.tasks]
