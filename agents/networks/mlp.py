"""Feed-forward layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

from torch import Tensor, nn

from ..compute.kernels import affine, tanh_

Activation = Literal["tanh", "relu"]


def activate_(x: Tensor, activation: Activation = "tanh") -> Tensor:
    """Overwrites `x`."""
    return x.relu_() if activation == "relu" else tanh_(x)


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
        rows = x if x.dim() == 2 else x.flatten(0, -2)
        for layer in hidden:
            rows = activate_(affine(rows, layer.weight, layer.bias), self.activation)
        rows = affine(rows, output.weight, output.bias)
        return rows if x.dim() == 2 else rows.view(*x.shape[:-1], -1)
