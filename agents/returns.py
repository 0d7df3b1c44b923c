"""Returns and advantages. Time is the last axis."""

import torch
from torch import Tensor

from metarl.core.episodes import Episodes


def discounted_sum(reward: Tensor, discount: Tensor) -> Tensor:
    """G_t = r_t + γ_t G_{t+1}, in log T steps: each doubles the span that is summed."""
    total, discount, span = reward.clone(), discount.clone(), 1
    while span < reward.shape[-1]:
        total[..., :-span] += discount[..., :-span] * total[..., span:]
        discount[..., :-span] = discount[..., :-span] * discount[..., span:]
        span *= 2
    return total


def gae(reward: Tensor, value: Tensor, discount: Tensor, mask: Tensor, lam: float) -> Tensor:
    """A_t = δ_t + γ_t λ A_{t+1}, with δ_t = r_t + γ_t V_{t+1} − V_t (Schulman et al. 2016).

    `value` has one more step than the rest. `discount` is 0 where nothing can follow.
    """
    residual = reward + discount * value[..., 1:] - value[..., :-1]
    return discounted_sum(residual.where(mask, 0), lam * discount * mask)


def discounts_spanning(horizon: int, episodes: int) -> tuple[float, float]:
    """A γ and a λ under which a reward is still felt a whole episode before it comes."""
    return max(1 - 1 / (2 * episodes * horizon), 0.97), max(1 - 2 / horizon, 0.9)


def episode_discounts(episodes: Episodes, gamma: float) -> Tensor:
    """γ for each step, but 0 at a termination. A time limit keeps γ, for a value to bootstrap."""
    time = torch.arange(episodes.reward.shape[-1])
    return gamma * (time < (episodes.length - episodes.terminated.long()).unsqueeze(-1))


def masked_mean(value: Tensor, mask: Tensor, dim: int | tuple[int, ...] | None = None) -> Tensor:
    keep = dim is not None
    total = value.where(mask, 0).sum(dim, keepdim=keep)
    return total / mask.sum(dim, keepdim=keep).clamp(min=1)


def standardise(value: Tensor, mask: Tensor, dim: int | tuple[int, ...] | None = None) -> Tensor:
    centred = (value - masked_mean(value, mask, dim)).where(mask, 0)
    return centred / masked_mean(centred.square(), mask, dim).sqrt().clamp(min=1e-12)


def explained_variance(error: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """1 − Var(error) / Var(target): 1 for a perfect predictor, 0 for a constant."""

    def variance(value: Tensor) -> Tensor:
        return masked_mean((value - masked_mean(value, mask)).square(), mask)

    spread = variance(target)
    return (1 - variance(error) / spread).where(spread > 0, 0)


def standardise_by_class(value: Tensor, mask: Tensor, classes: Tensor) -> Tensor:
    """[task, time] values, with mean 0 and variance 1 within each of the [task, class] flags."""
    return standardise(value, mask & classes.T.unsqueeze(-1), dim=(1, 2)).sum(0)
