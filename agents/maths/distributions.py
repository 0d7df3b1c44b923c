"""Action distributions. Actions are vectors on the last axis: one-hot where discrete."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metarl.core import spaces
from metarl.core.actions import ActionPart
from metarl.core.errors import UsageError
from metarl.core.problem import Problem
from metarl.core.tape import on_tape

# A generator, or None for the mode. An exported policy gets standard normal [..., action] noise.
Noise = Generator | Tensor | None
FORBIDDEN = -1e9  # the logit of a masked action; −∞ would make NaN of 0 × log 0


class Distribution(ABC):
    @property
    def parameters(self) -> list[Tensor]:
        return list(vars(self).values())

    def detach(self) -> Self:
        return type(self)(*(parameter.detach() for parameter in self.parameters))

    def overshoot(self) -> Tensor | float:
        """The squared excess of continuous means over ±1."""
        return 0.0

    @abstractmethod
    def sample(self, rng: Noise) -> Tensor: ...

    @abstractmethod
    def relaxed_sample(self, noise: Tensor) -> Tensor:
        """One that gradients pass through: μ + σ × noise, and chances in place of a choice."""

    @abstractmethod
    def log_prob(self, action: Tensor) -> Tensor: ...

    @abstractmethod
    def entropy(self) -> Tensor: ...

    @abstractmethod
    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other)."""

    @abstractmethod
    def fisher_product(self, tangents: Sequence[Tensor], weight: Tensor) -> list[Tensor]:
        """The Hessian of Σ weight · KL(self ‖ ·) in `parameters`, at self, times `tangents`."""


@dataclass
class Gaussian(Distribution):
    mean: Tensor  # [..., action]
    log_std: Tensor  # broadcasts to it

    def sample(self, rng: Noise) -> Tensor:
        if rng is None:
            return self.mean
        if not isinstance(rng, Tensor):
            rng = standard_normal(self.mean.shape, rng)
        return torch.addcmul(self.mean, rng, self.log_std.exp())

    def relaxed_sample(self, noise: Tensor) -> Tensor:
        return self.sample(noise)

    def overshoot(self) -> Tensor:
        return (self.mean.abs() - 1).relu().square().sum(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        standardised = (action - self.mean) * (-self.log_std).exp()
        normaliser = (self.log_std + 0.5 * math.log(2 * math.pi)).sum(-1)
        return -0.5 * (standardised * standardised).sum(-1) - normaliser

    def entropy(self) -> Tensor:
        entropy = (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)
        return entropy.expand(self.mean.shape[:-1])

    def kl(self, other: Self) -> Tensor:
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) * (-other.log_std).exp()
        return 0.5 * (shift.square() + (2 * log_ratio).expm1() - 2 * log_ratio).sum(-1)

    def fisher_product(self, tangents: Sequence[Tensor], weight: Tensor) -> list[Tensor]:
        mean, log_std = tangents
        weight = weight.unsqueeze(-1)
        return [
            weight * mean * (-2 * self.log_std).exp(),
            (2 * weight * log_std).sum_to_size(log_std.shape),
        ]


@dataclass
class Categorical(Distribution):
    log_probs: Tensor  # [..., action], normalised

    def sample(self, rng: Noise) -> Tensor:
        if isinstance(rng, Tensor):  # the Gumbel-max trick
            uniform = (0.5 + 0.5 * torch.erf(rng / math.sqrt(2))).clamp(1e-7, 1 - 1e-7)
            chosen = (self.log_probs - (-uniform.log()).log()).argmax(-1, keepdim=True)
            return (chosen == torch.arange(self.log_probs.shape[-1])).float()
        return _choice(self.log_probs, rng)

    def relaxed_sample(self, noise: Tensor) -> Tensor:
        return self.log_probs.exp()

    def log_prob(self, action: Tensor) -> Tensor:
        return (self.log_probs * action).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def fisher_product(self, tangents: Sequence[Tensor], weight: Tensor) -> list[Tensor]:
        # diag(p), since a tangent of normalised log-probabilities already has mean zero under p.
        return [weight.unsqueeze(-1) * self.log_probs.exp() * tangents[0]]


@dataclass
class Product(Distribution):
    """Independent parts, side by side in the action. Each is over [..., choice, size]."""

    parts: tuple[Distribution, ...]

    @property
    def parameters(self) -> list[Tensor]:
        return [parameter for part in self.parts for parameter in part.parameters]

    def detach(self) -> Self:
        return type(self)(tuple(part.detach() for part in self.parts))

    def sample(self, rng: Noise) -> Tensor:
        noises = self._split(rng) if isinstance(rng, Tensor) else [rng] * len(self.parts)
        drawn = [part.sample(noise) for part, noise in zip(self.parts, noises, strict=True)]
        return torch.cat([action.flatten(-2) for action in drawn], dim=-1)

    def relaxed_sample(self, noise: Tensor) -> Tensor:
        pairs = zip(self.parts, self._split(noise), strict=True)
        return torch.cat([part.relaxed_sample(own).flatten(-2) for part, own in pairs], dim=-1)

    def log_prob(self, action: Tensor) -> Tensor:
        pairs = zip(self.parts, self._split(action), strict=True)
        return _total([part.log_prob(action) for part, action in pairs])

    def entropy(self) -> Tensor:
        return _total([part.entropy() for part in self.parts])

    def kl(self, other: Self) -> Tensor:
        return _total([p.kl(q) for p, q in zip(self.parts, other.parts, strict=True)])

    def overshoot(self) -> Tensor | float:
        return sum(part.overshoot().sum(-1) for part in self.parts if isinstance(part, Gaussian))

    def fisher_product(self, tangents: Sequence[Tensor], weight: Tensor) -> list[Tensor]:
        products: list[Tensor] = []
        for part in self.parts:
            own = tangents[len(products) : len(products) + len(part.parameters)]
            products += part.fisher_product(own, weight.unsqueeze(-1))
        return products

    def _split(self, action: Tensor) -> list[Tensor]:
        shapes = [part.parameters[0].shape[-2:] for part in self.parts]
        pieces = action.split([choices * size for choices, size in shapes], dim=-1)
        return [piece.unflatten(-1, shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _total(by_part: list[Tensor]) -> Tensor:
    return torch.cat(by_part, dim=-1).sum(-1)


@on_tape
def standard_normal(shape: Sequence[int], rng: Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


@on_tape
def _choice(log_probs: Tensor, rng: Generator | None) -> Tensor:
    *rows, options = log_probs.shape
    if rng is None:
        return one_hot(log_probs.numpy().argmax(-1), options)
    thresholds = np.exp(log_probs.numpy()).cumsum(-1)
    # Scaled by the total, so that rounding leaves no chance to an action that has none.
    draw = rng.random((*rows, 1), np.float32) * thresholds[..., -1:]
    return one_hot((draw >= thresholds[..., :-1]).sum(-1), options)


def one_hot(index: spaces.Array, size: int) -> Tensor:
    return torch.from_numpy(spaces.one_hot(index, size))


def from_output(
    output: Tensor,
    log_std: Tensor | None,
    action_scale: float,
    parts: Sequence[ActionPart] = (),
    allowed: Tensor | None = None,
) -> Distribution:
    """A network's output as logits or, with `log_std`, as a mean in units of `action_scale`.

    An action of several `parts` has both kinds. `allowed` is [..., action], and masks logits.
    """
    if sum(part.choices for part in parts) > 1:
        return _product(output, log_std, action_scale, parts, allowed)
    if log_std is None:
        logits = output if allowed is None else output.where(allowed, FORBIDDEN)
        return Categorical(logits.log_softmax(-1))
    return Gaussian(output * action_scale, log_std + math.log(action_scale))


def _product(
    output: Tensor,
    log_std: Tensor | None,
    action_scale: float,
    parts: Sequence[ActionPart],
    allowed: Tensor | None,
) -> Product:
    def cut(whole: Tensor | None, parts: Sequence[ActionPart]) -> list[Any]:
        if whole is None:
            return [None] * len(parts)
        pieces = zip(whole.split([part.width for part in parts], dim=-1), parts, strict=True)
        return [piece.unflatten(-1, (part.choices, part.size)) for piece, part in pieces]

    log_stds = iter(cut(log_std, [part for part in parts if not part.discrete]))
    return Product(
        tuple(
            from_output(piece, None if part.discrete else next(log_stds), action_scale, (), flags)
            for part, piece, flags in zip(
                parts, cut(output, parts), cut(allowed, parts), strict=True
            )
        )
    )


def check_continuous_options(config: Any, problem: Problem) -> None:
    for name in ("action_scale", "overshoot_penalty"):
        changed = getattr(config, name, None) != getattr(type(config), name, None)
        if changed and not problem.continuous_size:
            raise UsageError(f"agent.{name} has no meaning for discrete actions")
