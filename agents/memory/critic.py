"""RL²'s critic. It shares the policy's memory, and only trains, so it may see the task."""

import torch
from torch import Tensor, nn

from metarl.core.problem import Problem

from ..networks import Mlp
from ..networks.return_scale import ReturnScale
from .policy import RecurrentPolicy
from .trials import Steps


class TrialCritic(nn.Module):
    """It predicts a reward per step, which the discounted steps left turn into a value."""

    def __init__(
        self, policy: RecurrentPolicy, problem: Problem, sees_task: bool, scale_by_class: bool
    ) -> None:
        super().__init__()
        self.sees_task, config = sees_task, policy.config
        inputs = policy.feature_size + 1 + sees_task * problem.feature_size
        self.network = Mlp([inputs, *config.hidden, 1], 0.01, config.activation)
        self.return_scale = ReturnScale(problem, scale_by_class)

    def forward(self, features: Tensor, steps: Steps) -> Tensor:
        """[row, time], in the units of `return_scale`."""
        task = [steps.task] if self.sees_task and steps.task is not None else []
        rate: Tensor = self.network(torch.cat([features, steps.elapsed, *task], dim=-1))
        return rate.squeeze(-1) * steps.remaining
