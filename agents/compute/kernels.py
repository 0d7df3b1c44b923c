"""Quicker forms of PyTorch's operations. Its x86 build uses MKL, which is slow on AMD's CPUs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

NARROW, WIDE = 48, 128


def is_large(*sides: int) -> bool:
    """Whether a product with these three sides gains from oneDNN."""
    shortest, middle, _ = sorted(sides)
    return shortest >= NARROW and middle >= WIDE


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, through oneDNN where that is up to twice as fast."""
    large = is_large(*left.shape[-2:], right.shape[-1]) and left.dim() == right.dim()
    if large and left.is_cpu and left.dtype == torch.float32 and _HAS_ONEDNN:
        return _Matmul.apply(left, right)  # type: ignore[no-any-return]
    # MKL wants a short side first, and that order also folds a shared `left` into one product.
    if left.dim() < right.dim() or min(left.shape[-2:]) >= WIDE > right.shape[-1]:
        return (right.mT @ left.mT).mT
    return left @ right


def tanh_(x: Tensor) -> Tensor:
    """In place, as 2σ(2x) − 1 where that is up to five times as fast."""
    if not x.is_cpu or x.numel() < 2048:
        return x.tanh_()
    if x.requires_grad:
        return _Tanh.apply(x)  # type: ignore[no-any-return]
    return x.add_(x).sigmoid_().mul_(2).sub_(1)


def affine(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    count = rows.shape[0]
    if count < NARROW or not is_large(count, *weight.shape):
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


def lstm_step(layer: nn.LSTM, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
    """The next hidden and cell states, for [row, input]."""
    weights = layer.all_weights[0]
    if hidden.numel() < 6000 or not inputs.is_cpu or torch.is_grad_enabled():
        return torch.lstm_cell(inputs, (hidden, cell), *weights)
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    gates = linear(inputs, input_weight, input_bias + hidden_bias).addmm_(hidden, hidden_weight.T)
    write, keep, candidate, read = gates.chunk(4, dim=1)
    candidate.mul_(2)  # so that one pass of σ serves all four, as tanh x = 2σ(2x) − 1
    gates.sigmoid_()
    cell = (keep * cell).addcmul_(write, candidate, value=2).sub_(write)
    return tanh_(cell.clone()).mul_(read), cell


_HAS_ONEDNN = torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor) -> Tensor:
        context.save_for_backward(left, right)

        def product(first: Tensor, second: Tensor) -> Tensor:
            return torch.ops.mkldnn._linear_pointwise(first, second.T, None, "none", [], "")  # type: ignore[no-any-return]

        if left.dim() == 2:
            return product(left, right)
        products = list(map(product, left, right))
        return products[0].unsqueeze_(0) if len(products) == 1 else torch.stack(products)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        (left, right), needed = context.saved_tensors, context.needs_input_grad
        return (
            matmul(gradient, right.mT) if needed[0] else None,
            matmul(left.mT, gradient) if needed[1] else None,
        )


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.mark_dirty(x)
        tanh_(x.detach())
        context.save_for_backward(x)
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)
