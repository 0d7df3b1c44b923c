"""What an agent may know of a task distribution, and of the tasks in one batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete, flatdim
from torch import Tensor

from . import actions, spaces
from .images import Image, image_in

Task = dict[str, Any]
BATCH_BYTES = 160_000_000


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
    sparse_rewards: bool = False  # known only while a new run's defaults are chosen
    actions_start_inside: bool = True  # see `actions.box_units`
    masked: bool = False  # then each observation ends with flags for the allowed actions
    ignores_masks: bool = False  # as runs of format 1 were trained to
    keeps_images: bool = False  # apart from the rest of the observation, as pixels
    metrics: Mapping[str, str] = field(default_factory=dict)  # the user's, with their reductions

    @cached_property
    def images(self) -> tuple[Image, ...]:
        found = (image_in(leaf) for _, leaf in spaces.leaves(self.observation_space))
        return tuple(image for image in found if image and self.keeps_images)

    @cached_property
    def pixel_count(self) -> int:
        return sum(image.size for image in self.images)

    @property
    def pixel_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if all(image.is_bytes for image in self.images) else np.float32)

    @cached_property
    def observation_size(self) -> int:
        """Of the vector that a policy reads, without any pixels."""
        size = int(flatdim(self.observation_space)) - self.pixel_count
        return size + self.masked * self.action_size

    @property
    def mask_columns(self) -> slice:
        return slice(self.observation_size - self.masked * self.action_size, self.observation_size)

    @cached_property
    def action_parts(self) -> tuple[actions.ActionPart, ...]:
        return actions.action_parts(self.action_space)

    @cached_property
    def action_size(self) -> int:
        return sum(part.width for part in self.action_parts)

    @property
    def continuous_size(self) -> int:
        return sum(part.width for part in self.action_parts if not part.discrete)

    @property
    def step_bytes(self) -> int:
        """What one step of an episode takes in memory."""
        pixels = self.pixel_count * self.pixel_dtype.itemsize
        return 4 * (self.observation_size + self.action_size) + pixels

    def affordable_steps(self, wanted: int) -> int:
        """For a default batch, which is copied several times on its way to the learner."""
        return min(wanted, BATCH_BYTES // self.step_bytes)

    @property
    def discrete(self) -> bool:
        return isinstance(self.action_space, Discrete)

    def action_decoder(self) -> actions.Decoder:
        return actions.action_decoder(self.action_space, self.actions_start_inside)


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
