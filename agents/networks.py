"""Building blocks of the policies."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

Activation = Literal["tanh", "relu"]


class _Tanh(torch.autograd.Function):
    """tanh x = 2σ(2x) − 1, in place. On some CPUs PyTorch's own tanh is five times slower."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.mark_dirty(x)
        context.save_for_backward(_tanh_(x))
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


def _tanh_(x: Tensor) -> Tensor:
    return x.tanh_() if x.is_cuda or x.numel() < 2048 else x.add_(x).sigmoid_().mul_(2).sub_(1)


def activate_(x: Tensor, activation: Activation = "tanh") -> Tensor:
    """Overwrites `x`."""
    if activation == "relu":
        return x.relu_()
    if not x.requires_grad:
        return _tanh_(x)
    return _Tanh.apply(x)  # type: ignore[no-untyped-call, no-any-return]


def linear_layers(sizes: Sequence[int], output_gain: float) -> list[nn.Linear]:
    layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
    for layer in layers:
        nn.init.xavier_uniform_(layer.weight, output_gain if layer is layers[-1] else 1.0)
        nn.init.zeros_(layer.bias)
    return layers


class Mlp(nn.Module):
    """Linear layers of these sizes, with tanh between them."""

    def __init__(self, sizes: Sequence[int], output_gain: float = 1.0) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(linear_layers(sizes, output_gain))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, output = self.layers
        rows = x.flatten(0, -2)
        for layer in hidden:
            rows = activate_(linear(rows, layer.weight, layer.bias))
        return linear(rows, output.weight, output.bias).view(*x.shape[:-1], -1)
