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
from metarl.core.errors import UsageError
from metarl.core.problem import Problem


class Distribution(ABC):
    @property
    def parameters(self) -> list[Tensor]:
        return list(vars(self).values())

    def detach(self) -> Self:
        return type(self)(*(parameter.detach() for parameter in self.parameters))

    @abstractmethod
    def sample(self, rng: Generator | None) -> Tensor:
        """The mode, without `rng`."""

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

    def sample(self, rng: Generator | None) -> Tensor:
        if rng is None:
            return self.mean
        noise = torch.from_numpy(rng.standard_normal(self.mean.shape, np.float32))
        return torch.addcmul(self.mean, noise, self.log_std.exp())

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

    def sample(self, rng: Generator | None) -> Tensor:
        log_probs = self.log_probs.numpy()
        if rng is None:
            return one_hot(log_probs.argmax(-1), log_probs.shape[-1])
        thresholds = np.exp(log_probs[..., :-1]).cumsum(-1)
        chosen = (rng.random((*log_probs.shape[:-1], 1), np.float32) >= thresholds).sum(-1)
        return one_hot(chosen, log_probs.shape[-1])

    def log_prob(self, action: Tensor) -> Tensor:
        return (self.log_probs * action).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def fisher_product(self, tangents: Sequence[Tensor], weight: Tensor) -> list[Tensor]:
        # diag(p), since a tangent of normalised log-probabilities already has mean zero under p.
        return [weight.unsqueeze(-1) * self.log_probs.exp() * tangents[0]]


def one_hot(index: spaces.Array, size: int) -> Tensor:
    return torch.from_numpy(spaces.one_hot(index, size))


def from_output(output: Tensor, log_std: Tensor | None, action_scale: float) -> Distribution:
    """A network's output as logits or, with `log_std`, as a mean in units of `action_scale`."""
    if log_std is None:
        return Categorical(output.log_softmax(-1))
    return Gaussian(output * action_scale, log_std + math.log(action_scale))


def check_continuous_options(config: Any, problem: Problem) -> None:
    for name in ("action_scale", "overshoot_penalty"):
        if problem.discrete and getattr(config, name, None) != getattr(type(config), name, None):
            raise UsageError(f"agent.{name} has no meaning for discrete actions")
