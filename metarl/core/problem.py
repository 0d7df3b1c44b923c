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

Task = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """The shape of a distribution. A run stores it, so an agent loads without its tasks."""

    observation_space: Space[Any]
    action_space: Space[Any]
    horizon: int
    feature_size: int = 0
    groups: tuple[str, ...] = ("",)
    kind: str = ""
    trial_episodes: int = 2
    actions_start_inside: bool = True  # see `spaces.action_decoder`

    @cached_property
    def observation_size(self) -> int:
        return int(flatdim(self.observation_space))

    @cached_property
    def action_size(self) -> int:
        return int(flatdim(self.action_space))

    @property
    def discrete(self) -> bool:
        return isinstance(self.action_space, Discrete)

    def action_decoder(self) -> Callable[[spaces.Array], spaces.Array]:
        return spaces.action_decoder(self.action_space, self.actions_start_inside)


@dataclass(frozen=True)
class TaskBatch:
    """Tasks that are met together. They are described only if an agent asks."""

    tasks: Sequence[Task]
    features_of: Callable[[Task], Sequence[float]]
    group_of: Callable[[Task], str]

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
