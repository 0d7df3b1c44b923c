"""Scales for each class of task, so that one with large rewards does not drown the others."""

from collections.abc import Sequence

import torch
from torch import Tensor

from metarl.errors import UsageError
from metarl.problem import Problem, TaskBatch

from . import returns
from .normaliser import Normaliser


def class_flags(tasks: TaskBatch, classes: Sequence[str]) -> Tensor:
    """[task, class], all false for a task of none of these classes."""
    flags = [[found == known for known in classes] for found in tasks.groups]
    return torch.tensor(flags, dtype=torch.bool)


class ReturnScale(Normaliser):
    """The running mean and spread of returns: each class's own if `by_class`, or else of all."""

    def __init__(self, problem: Problem, by_class: bool) -> None:
        if by_class and len(problem.groups) < 2:
            raise UsageError("agent.scale_by_class needs tasks in several classes, such as ml10")
        self.groups = problem.groups if by_class else ("",)
        super().__init__(len(self.groups))
        self.count = torch.zeros_like(self.mean).squeeze()

    def members(self, tasks: TaskBatch) -> Tensor:
        """[task, class] flags. A class too rare to be known counts as the first."""
        if len(self.groups) == 1:
            return torch.ones(len(tasks), 1, dtype=torch.bool)
        flags = class_flags(tasks, self.groups)
        flags[:, 0] |= ~flags.any(1)
        return flags

    def fit(self, value: Tensor, mask: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
        """Pool these [task, time] values, and return the [task, 1] mean and spread."""
        self.update(value.unsqueeze(-1), mask.unsqueeze(-1) & members.unsqueeze(1))
        column = members.int().argmax(1, keepdim=True)
        return self.shift[column], self.scale[column]


def standardise_by_class(value: Tensor, mask: Tensor, members: Tensor) -> Tensor:
    """[task, time] values, with mean 0 and variance 1 within each class."""
    by_class = returns.standardise(value, mask & members.T.unsqueeze(-1), dim=(1, 2))
    return by_class.sum(0)
