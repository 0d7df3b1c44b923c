"""Building blocks of the policies."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from .kernels import is_large, matmul, tanh_

Activation = Literal["tanh", "relu"]


def activate_(x: Tensor, activation: Activation = "tanh") -> Tensor:
    """Overwrites `x`."""
    return x.relu_() if activation == "relu" else tanh_(x)


def affine(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if not is_large(len(rows), *weight.shape):
        return linear(rows, weight, bias)
    return matmul(rows, weight.T).add_(bias)


def gru(layer: nn.GRU, inputs: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
    """The layer's [row, time, unit] outputs and last state. A CPU is quicker at this loop."""
    if not inputs.is_cpu or inputs.shape[1] == 1:
        outputs, (hidden,) = layer(inputs, hidden.unsqueeze(0))
        return outputs, hidden
    input_weight, hidden_weight, input_bias, hidden_bias = layer.parameters()
    driven = affine(inputs.transpose(0, 1).flatten(0, 1), input_weight, input_bias)
    sizes, states = [2 * layer.hidden_size, layer.hidden_size], []
    for step in driven.split(len(inputs)):
        gates, candidate = step.split(sizes, dim=1)
        recalled_gates, recalled = affine(hidden, hidden_weight, hidden_bias).split(sizes, dim=1)
        reset, keep = (gates + recalled_gates).sigmoid_().chunk(2, dim=1)
        hidden = torch.lerp(tanh_(candidate.addcmul(reset, recalled)), hidden, keep)
        states.append(hidden)
    return torch.stack(states, dim=1), hidden


def linear_layers(sizes: Sequence[int], output_gain: float) -> list[nn.Linear]:
    layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
    for layer in layers:
        nn.init.xavier_uniform_(layer.weight, output_gain if layer is layers[-1] else 1.0)
        nn.init.zeros_(layer.bias)
    return layers


class Mlp(nn.Module):
    """Linear layers of these sizes, with the activation between them."""

    def __init__(
        self, sizes: Sequence[int], output_gain: float = 1.0, activation: Activation = "tanh"
    ) -> None:
        super().__init__()
        self.activation = activation
        self.layers: Any = nn.ModuleList(linear_layers(sizes, output_gain))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, output = self.layers
        rows = x.flatten(0, -2)
        for layer in hidden:
            rows = activate_(affine(rows, layer.weight, layer.bias), self.activation)
        return affine(rows, output.weight, output.bias).view(*x.shape[:-1], -1)
