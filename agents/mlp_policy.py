"""A feed-forward policy whose weights are values that get passed in."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from metarl.core.episodes import State
from metarl.core.policy import Policy
from metarl.core.problem import Problem

from .compute.kernels import matmul
from .maths.distributions import Distribution, Noise, from_output
from .maths.inner_step import Weights
from .networks.images import image_encoder, perceived_size, with_features
from .networks.mlp import Activation, activate_, linear_layers
from .networks.normaliser import Normaliser


def initial_weights(problem: Problem, hidden: Sequence[int]) -> nn.ParameterDict:
    weights = nn.ParameterDict()
    sizes = [perceived_size(problem), *hidden, problem.action_size]
    for index, layer in enumerate(linear_layers(sizes, output_gain=0.1)):
        weights[f"weight{index}"] = layer.weight.detach().T.contiguous()
        weights[f"bias{index}"] = layer.bias.detach().unsqueeze(0)
    if problem.continuous_size:
        weights["log_std"] = torch.zeros(1, problem.continuous_size)
    return weights


def per_task(weights: Weights, tasks: int) -> Weights:
    """Views with a task axis, so that one backward pass gives each task its own gradient."""
    return {name: weight.expand(tasks, -1, -1) for name, weight in weights.items()}


class MlpPolicy(Policy):
    """Its state is each task's weights, [task, inputs, outputs]. Tasks share the image encoder."""

    takes_noise = fits_on_tape = True

    def __init__(
        self,
        problem: Problem,
        depth: int,
        activation: Activation,
        action_scale: float,
        image_module: str = "",
    ) -> None:
        super().__init__()
        self.normalise = Normaliser(problem.observation_size, unchanged=problem.mask_columns)
        self.images = image_encoder(problem, image_module)
        self.action_parts = problem.action_parts
        self.mask_columns = problem.mask_columns if problem.masked else None
        self.depth, self.activation, self.action_scale = depth, activation, action_scale

    def perceive(self, normalised: Tensor, pixels: Tensor | None) -> Tensor:
        return with_features(normalised, pixels, self.images)

    def fit_scales(self, observation: Tensor, pixels: Tensor | None, mask: Tensor) -> None:
        """To [..., time + 1, n] observations, of which `mask` flags those that were acted on."""
        self.normalise.update(observation[..., :-1, :], mask)
        if self.images:
            self.images.fit(pixels, mask)

    def distribution(
        self, weights: Weights, normalised: Tensor, pixels: Tensor | None = None
    ) -> Distribution:
        """Over actions, for observations [task, sample, observation]."""
        # [task, unit, sample]: with samples last, narrow layers vectorise well.
        x = self.perceive(normalised, pixels).mT
        for index in range(self.depth + 1):
            weight, bias = weights[f"weight{index}"], weights[f"bias{index}"]
            x = matmul(weight.mT, x).add_(bias.mT)
            if index < self.depth:
                x = activate_(x, self.activation)
        allowed = self.mask_columns and normalised[..., self.mask_columns] > 0.5
        log_std = weights.get("log_std")
        return from_output(x.mT, log_std, self.action_scale, self.action_parts, allowed)

    def act(
        self, observation: Tensor, state: State, rng: Noise, pixels: Tensor | None = None
    ) -> tuple[Tensor, State]:
        # Weights that all tasks still share take one product, not one for each task.
        weights = {name: w[0] if w.stride(0) == 0 else w for name, w in state.items()}
        return self.distribution(weights, self.normalise(observation), pixels).sample(rng), state
