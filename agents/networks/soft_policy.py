"""The actor and the critics of soft actor-critic, for every kind of action."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from metarl.core import spaces
from metarl.core.errors import UsageError
from metarl.core.problem import Problem

from ..compute.kernels import affine
from ..maths.distributions import from_output
from ..maths.sac import Squashed
from .mlp import Activation, Mlp, linear_layers


def continuous_flags(problem: Problem) -> Tensor:
    """[action]."""
    parts = problem.action_parts
    return torch.tensor([not part.discrete for part in parts for _ in range(part.width)])


class SquashedActor(nn.Module):
    """Its noise depends on the state."""

    continuous: Tensor

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        activation: Activation,
        action_scale: float,
        problem: Problem,
    ) -> None:
        super().__init__()
        for _, leaf in spaces.leaves(problem.action_space):
            if isinstance(leaf, Box) and max(abs(leaf.low).max(), abs(leaf.high).max()) >= 1e30:
                raise UsageError(f"soft actor-critic needs actions with bounds, not {leaf}")
        self.parts, self.action_scale = problem.action_parts, action_scale
        self.sizes = [problem.action_size, problem.continuous_size]
        self.network = Mlp([inputs, *hidden, sum(self.sizes)], 0.01, activation)
        self.register_buffer("continuous", continuous_flags(problem), persistent=False)

    def forward(self, features: Tensor, allowed: Tensor | None) -> Squashed:
        output, log_std = self.network(features).split(self.sizes, dim=-1)
        log_std = log_std.clamp(-7, 1) if self.sizes[1] else None
        base = from_output(output, log_std, self.action_scale, self.parts, allowed)
        return Squashed(base, self.continuous)


class Critics(nn.Module):
    """Q-networks with normalised layers (Nauman et al. 2024).

    Continuous actions are inputs. Each discrete option has an output, and those chosen are added
    up, so Q of a choice's chances is exactly the mean of Q under them.
    """

    continuous: Tensor
    discrete: Tensor

    def __init__(self, count: int, inputs: int, hidden: Sequence[int], problem: Problem) -> None:
        super().__init__()
        flags = continuous_flags(problem)
        self.register_buffer("continuous", flags.nonzero()[:, 0], persistent=False)
        self.register_buffer("discrete", (~flags).nonzero()[:, 0], persistent=False)
        sizes = [inputs + len(self.continuous), *hidden, 1 + len(self.discrete)]
        self.networks: Any = nn.ModuleList(
            nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes[:-1]))
            + nn.ModuleList(linear_layers(sizes[-2:], output_gain=0.01))
            for _ in range(count)
        )

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """From [row, n] to [critic, row]."""
        inputs = torch.cat([features, action.index_select(1, self.continuous)], dim=1)
        outputs = []
        for *hidden, last in self.networks:
            x = inputs
            for layer in hidden:
                x = layer_norm(affine(x, layer.weight, layer.bias), layer.bias.shape).relu_()
            outputs.append(affine(x, last.weight, last.bias))
        stacked = torch.stack(outputs)
        shared, by_option = stacked[..., 0], stacked[..., 1:]
        if not len(self.discrete):
            return shared
        return shared + (by_option * action.index_select(1, self.discrete)).sum(-1)
