"""The equations of soft actor-critic (Haarnoja et al. 2018)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from metarl.core.actions import ActionPart

from .distributions import Distribution, Noise


@dataclass
class Squashed:
    """a = tanh(u) for each continuous action u of `base`. Discrete choices stay as they are."""

    base: Distribution
    continuous: Tensor  # [action] flags

    def sample(self, rng: Noise) -> Tensor:
        return self._squashed(self.base.sample(rng))

    def relaxed_sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """An action that gradients pass through, and log π(a) = log p(u) − Σ log(1 − tanh² u).

        For a discrete choice these are its chances, and the mean log π under them.
        """
        unsquashed = self.base.relaxed_sample(noise)
        log_slope = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))  # never log 0
        log_prob = self.base.log_prob(unsquashed) - (log_slope * self.continuous).sum(-1)
        return self._squashed(unsquashed), log_prob

    def _squashed(self, action: Tensor) -> Tensor:
        return action.tanh().where(self.continuous, action)


def n_step_targets(reward: Tensor, value: Tensor, discount: Tensor, steps: int) -> Tensor:
    """y_t = r_t + γ_t r_{t+1} + … + γ_t⋯γ_{t+n−1} V_{t+n}. Each is [..., time].

    `discount` is 0 where nothing follows, as it must be at the last step.
    """
    target = value
    for _ in range(steps):
        target = reward + discount * following(target)
    return target


def following(value: Tensor) -> Tensor:
    """[..., time] values of the next step, and 0 after the last."""
    return pad(value[..., 1:], (0, 1))


def target_entropy(parts: Sequence[ActionPart], allowed: Tensor, share: float) -> Tensor:
    """That of noise over this `share` of each continuous range, plus this share of the most that
    the discrete choices could have. `allowed` is [..., action]."""
    total = torch.zeros(allowed.shape[:-1], device=allowed.device)
    for part, flags in zip(parts, allowed.split([part.width for part in parts], -1), strict=True):
        if part.discrete:
            options = flags.unflatten(-1, (part.choices, part.size)).sum(-1)
            total += share * options.log().sum(-1)
        else:
            total += part.size * math.log(2 * share)
    return total
