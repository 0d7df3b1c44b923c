"""A critic predicts returns in standard units, so that no default depends on their size."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from metarl.core.errors import UsageError
from metarl.core.problem import Problem, TaskBatch

from .. import returns
from .normaliser import Normaliser


def class_flags(tasks: TaskBatch, classes: Sequence[str]) -> Tensor:
    """[task, class], all false for a task of none of these classes."""
    flags = [[found == known for known in classes] for found in tasks.groups]
    return torch.tensor(flags, dtype=torch.bool)


class Advantages(NamedTuple):
    advantage: Tensor  # [row, time], in units of reward
    value_target: Tensor  # [row, time], the λ-return in the critic's units
    explained_variance: Tensor


class ReturnScale(Normaliser):
    """The running mean and spread of returns.

    With `by_class`, each class of task has its own, so that large rewards in one drown no other.
    """

    measured_anew = True  # by a run that starts from another, whose rewards may differ

    def __init__(self, problem: Problem, by_class: bool) -> None:
        if by_class and len(problem.groups) < 2:
            raise UsageError("agent.scale_by_class needs tasks in several classes, such as ml10")
        self.groups = problem.groups if by_class else ("",)
        super().__init__(len(self.groups))
        self.count = torch.zeros_like(self.mean).squeeze()

    def classes(self, tasks: TaskBatch) -> Tensor:
        """[task, class] flags. A class too rare to be known counts as the first."""
        if len(self.groups) == 1:
            return torch.ones(len(tasks), 1, dtype=torch.bool)
        flags = class_flags(tasks, self.groups)
        flags[:, 0] |= ~flags.any(1)
        return flags

    def fit(self, value: Tensor, mask: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Pool these [row, time] values, and return the [row, 1] mean and spread."""
        self.update(value.unsqueeze(-1), mask.unsqueeze(-1) & classes.unsqueeze(1))
        return self.of(classes)

    def of(self, classes: Tensor) -> tuple[Tensor, Tensor]:
        """The [row, 1] mean and spread."""
        column = classes.int().argmax(1, keepdim=True)
        return self.shift[column], self.scale[column]

    def gae(
        self,
        prediction: Tensor,
        reward: Tensor,
        discount: Tensor,
        mask: Tensor,
        classes: Tensor,
        lam: float,
        steps_left: Tensor | None = None,
    ) -> Advantages:
        """Fit the scale to these returns, turn the critic's `prediction` into values, and do GAE.

        `prediction` and `steps_left` have one more step than the rest. With `steps_left`, the scale
        is that of a reward per step, so that values fall to zero as the trial runs out.
        """
        steps_left = torch.ones_like(prediction[0]) if steps_left is None else steps_left
        total = returns.discounted_sum(reward, discount)
        mean, spread = self.fit(total / steps_left[:-1], mask, classes)
        shift, scale = steps_left * mean, steps_left[0] * spread
        value = shift + scale * prediction
        advantage = returns.gae(reward, value, discount, mask, lam)
        target = value[:, :-1] + advantage
        explained = returns.explained_variance(advantage, target, mask)
        return Advantages(advantage, (target - shift[:, :-1]) / scale, explained)
