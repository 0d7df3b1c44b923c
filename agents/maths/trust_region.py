"""The parts of TRPO (Schulman et al. 2015), on flat parameter vectors."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from .distributions import Distribution

Product = Callable[[Tensor], Tensor]

# A step aimed at the very edge of the region usually overshoots, and costs a second attempt.
FIRST_FRACTION = 0.85


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def unflatten(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    pieces = vector.split([tensor.numel() for tensor in like])
    return [piece.view_as(tensor) for piece, tensor in zip(pieces, like, strict=True)]


def fisher_product(policy: Distribution, parameters: Sequence[Tensor], weight: Tensor) -> Product:
    """v ↦ F v = Jᵀ M J v, where J = ∂(policy's outputs)/∂θ and M is the Fisher matrix in those.

    This is the Hessian of the KL, less the terms that vanish at the current parameters. J v comes
    from differentiating u ↦ Jᵀ u, so both passes reuse the activations already computed.
    """
    outputs, fixed = policy.parameters, policy.detach()
    probes = [torch.zeros_like(output, requires_grad=True) for output in outputs]
    transposed = torch.autograd.grad(outputs, parameters, probes, create_graph=True)

    def product(vector: Tensor) -> Tensor:
        tangents = torch.autograd.grad(
            transposed, probes, unflatten(vector, parameters), retain_graph=True
        )
        weighted = fixed.fisher_product(tangents, weight)
        return flatten(torch.autograd.grad(outputs, parameters, weighted, retain_graph=True))

    return product


def conjugate_gradient(product: Product, target: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """An approximate x with F x = `target`, and xᵀ F x."""
    solution, residual, direction = torch.zeros_like(target), target, target
    error = residual @ residual
    tolerance = 1e-12 * error
    for _ in range(iterations):
        # Once converged it stands still, rather than stop: asking would make a GPU wait.
        moving = error > tolerance
        image = product(direction)
        step = (error / (direction @ image)).where(moving, 0)
        solution, residual = solution + step * direction, residual - step * image
        previous, error = error, residual @ residual
        direction = residual + (error / previous).where(moving, 0) * direction
    return solution, solution @ (target - residual)


def line_search(
    parameters: Sequence[Tensor],
    step: Tensor,
    measure: Callable[[float], Tensor],
    max_kl: float,
    attempts: int,
) -> dict[str, float]:
    """Shrink `step` until `measure` gives a gain > 0 and a KL ≤ `max_kl`, or else take none.

    `measure` is told how far the step has shrunk: 1 at the first attempt, and then less.
    """
    start, fraction = flatten(parameters).detach(), FIRST_FRACTION

    def move_to(vector: Tensor) -> None:
        for parameter, value in zip(parameters, unflatten(vector, parameters), strict=True):
            parameter.detach().copy_(value)

    for _ in range(attempts):
        move_to(start + fraction * step)
        gain, kl = measure(fraction / FIRST_FRACTION).tolist()
        if gain > 0 and kl <= max_kl:
            return {"kl": kl, "gain": gain, "step_fraction": fraction}
        # The KL is nearly quadratic in the step, which says how far to shrink it.
        fraction *= max(0.95 * math.sqrt(max_kl / kl), 0.25) if kl > max_kl else 0.5
    move_to(start)
    return {"kl": 0.0, "gain": 0.0, "step_fraction": 0.0}
