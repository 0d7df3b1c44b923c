"""What the sampler returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

State = dict[str, Tensor]  # each [task, ...]


@dataclass(frozen=True)
class Episodes:
    """Whole episodes on the CPU, padded with zeros to the longest."""

    observation: Tensor  # [task, episode, time + 1, observation], with the one after the last step
    action: Tensor  # [task, episode, time, action], before clipping
    reward: Tensor  # [task, episode, time]
    length: Tensor  # [task, episode]; 0 where the simulation diverged
    terminated: Tensor  # [task, episode]; false where a time limit ended it
    success: Tensor  # [task, episode]; 1 or 0, or NaN if the environment flags none
    memory: State  # the entries of the state that acting changed, as they ended
    metrics: dict[str, Tensor] = field(default_factory=dict)  # [task, episode]; the user's own
    pixels: Tensor | None = None  # [task, episode, time + 1, pixel], where images are kept apart
    states: State = field(default_factory=dict)  # [task, episode, time, ...], if asked for

    @cached_property
    def mask(self) -> Tensor:  # [task, episode, time]
        return torch.arange(self.reward.shape[2]) < self.length.unsqueeze(-1)

    @property
    def seen(self) -> Tensor:
        """`observation`, with zeros in its padding whatever was there."""
        if self.mask.all():
            return self.observation
        seen = torch.arange(self.observation.shape[2]) <= self.length.unsqueeze(-1)
        return self.observation.where(seen.unsqueeze(-1), 0)

    @property
    def diverged(self) -> Tensor:  # [task, episode]
        return self.length == 0

    @property
    def returns(self) -> Tensor:  # [task, episode]; NaN where diverged
        total = self.reward.where(self.mask, 0).sum(-1, dtype=torch.float64)
        return total.masked_fill(self.diverged, torch.nan)

    @classmethod
    def join(cls, parts: Sequence[Self], dim: int) -> Self:
        """Concatenate along the task axis (0) or, keeping the last memory, the episode axis (1)."""
        if len(parts) == 1:
            return parts[0]

        def joined(tensors: list[Any]) -> Any:
            if isinstance(tensors[0], dict):
                return {key: joined([part[key] for part in tensors]) for key in tensors[0]}
            if tensors[0] is None:
                return None
            if tensors[0].dim() > 2:
                longest = max(tensor.shape[2] for tensor in tensors)
                tensors = [_pad_time(tensor, longest) for tensor in tensors]
            return torch.cat(tensors, dim)

        memory = parts[-1].memory
        if dim == 0:
            memory = {key: torch.cat([part.memory[key] for part in parts]) for key in memory}
        names = (field.name for field in fields(cls) if field.name != "memory")
        return cls(
            **{n: joined([getattr(part, n) for part in parts]) for n in names}, memory=memory
        )


def _pad_time(tensor: Tensor, length: int) -> Tensor:
    missing = length - tensor.shape[2]
    later_axes = (0, 0) * (tensor.dim() - 3)
    return torch.nn.functional.pad(tensor, (*later_axes, 0, missing)) if missing else tensor
