"""MAML's inner step, for policies and for supervised networks alike."""

from collections.abc import Sequence

import torch
from torch import Tensor

Weights = dict[str, Tensor]  # each with a first axis for the task, unless all tasks share it


def gradient_step(
    weights: Weights,
    objective: Tensor,
    rate: float,
    log_scales: Sequence[Tensor] = (),
    second_order: bool = False,
) -> Weights:
    """θ + α ∇ objective. With `log_scales`, each weight's rate is α exp(its own)."""
    gradients = torch.autograd.grad(
        objective,
        list(weights.values()),
        create_graph=second_order,
        retain_graph=True,
        materialize_grads=True,
    )
    if log_scales:
        gradients = tuple(map(torch.mul, map(torch.exp, log_scales), gradients))
    return {
        name: torch.add(weight, gradient, alpha=rate)
        for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
    }
