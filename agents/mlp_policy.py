"""A feed-forward policy whose weights are values that get passed in."""

from collections.abc import Sequence

import torch
from numpy.random import Generator
from torch import Tensor, nn

from metarl.core.episodes import State
from metarl.core.policy import Policy
from metarl.core.problem import Problem

from .compute.kernels import matmul
from .maths.distributions import Distribution, from_output
from .maths.inner_step import Weights
from .networks.mlp import Activation, activate_, linear_layers
from .networks.normaliser import Normaliser


def initial_weights(problem: Problem, hidden: Sequence[int]) -> nn.ParameterDict:
    weights = nn.ParameterDict()
    sizes = [problem.observation_size, *hidden, problem.action_size]
    for index, layer in enumerate(linear_layers(sizes, output_gain=0.1)):
        weights[f"weight{index}"] = layer.weight.detach().T.contiguous()
        weights[f"bias{index}"] = layer.bias.detach().unsqueeze(0)
    if not problem.discrete:
        weights["log_std"] = torch.zeros(1, problem.action_size)
    return weights


def per_task(weights: Weights, tasks: int) -> Weights:
    """Views with a task axis, so that one backward pass gives each task its own gradient."""
    return {name: weight.expand(tasks, -1, -1) for name, weight in weights.items()}


class MlpPolicy(Policy):
    """Its state is each task's weights, [task, inputs, outputs]."""

    def __init__(
        self, problem: Problem, depth: int, activation: Activation, action_scale: float
    ) -> None:
        super().__init__()
        self.normalise = Normaliser(problem.observation_size)
        self.depth, self.activation, self.action_scale = depth, activation, action_scale

    def distribution(self, weights: Weights, normalised: Tensor) -> Distribution:
        """Over actions, for observations [task, sample, observation]."""
        x = normalised.mT  # [task, unit, sample]: with samples last, narrow layers vectorise well
        for index in range(self.depth + 1):
            weight, bias = weights[f"weight{index}"], weights[f"bias{index}"]
            x = matmul(weight.mT, x).add_(bias.mT)
            if index < self.depth:
                x = activate_(x, self.activation)
        return from_output(x.mT, weights.get("log_std"), self.action_scale)

    def act(self, observation: Tensor, state: State, rng: Generator | None) -> tuple[Tensor, State]:
        # Weights that all tasks still share take one product, not one for each task.
        weights = {name: w[0] if w.stride(0) == 0 else w for name, w in state.items()}
        return self.distribution(weights, self.normalise(observation)).sample(rng), state
