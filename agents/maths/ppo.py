"""PPO's losses, options and minibatches (Schulman et al. 2017)."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metarl.core.options import Count, NonNegative, Positive, Range, option

from .distributions import Distribution


@dataclass(frozen=True)
class ActorCriticConfig:
    lr: Positive = option(1e-3, "Adam's rate, annealed to zero", Range(1 / 4, 6, relative=True))
    max_gradient_norm: Positive = option(1.0, "longer gradients are scaled down to this")
    weight_decay: NonNegative = option(0.0, "each update shrinks weights by this × the rate")
    entropy_bonus: NonNegative = option(
        0.0, "weight of the entropy, annealed to zero", (0.0, 0.003, 0.01, 0.03, 0.1)
    )
    overshoot_penalty: NonNegative = option(0.0, "weight of the mean's squared excess over ±1")
    value_weight: Positive = option(0.5, "weight of the critic's squared error")
    scale_by_class: bool = option(False, "scale returns and advantages within each class of task")


@dataclass(frozen=True)
class PpoConfig(ActorCriticConfig):
    epochs: Count = option(4, "passes over each batch", (1, 2, 4, 8))
    minibatch_steps: Count = option(
        2000, "steps in each Adam update", Range(1 / 4, 2, relative=True)
    )
    clip: Positive = option(0.2, "ε of the clipped objective")


def clipped_objective(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """min(ρ A, clip(ρ, 1 ± ε) A), with ρ = π / π_old."""
    ratio = log_ratio.clamp(max=20).exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def sampled_kl(log_ratio: Tensor) -> Tensor:
    """ρ − 1 − log ρ, whose mean under the old policy is KL(π_old ‖ π)."""
    return log_ratio.clamp(max=20).expm1() - log_ratio


def actor_critic_loss(
    policy_loss: Tensor,
    policy: Distribution,
    value_error: Tensor,
    config: ActorCriticConfig,
    progress: float,
) -> dict[str, Tensor]:
    """L = L_π + c_v (V − V̂)² − c_e H(π) at each step, as "loss", beside its terms."""
    value_loss, entropy = value_error.square(), policy.entropy()
    bonus = config.entropy_bonus * (1 - progress) * entropy
    loss = policy_loss + config.value_weight * value_loss - bonus
    if config.overshoot_penalty:
        # Far outside the box, noise is clipped away and no gradient brings the mean back.
        loss = loss + config.overshoot_penalty * policy.overshoot()
    return {"loss": loss, "policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}


def minibatches(
    rows: int, steps_per_row: int, config: PpoConfig, rng: Generator, device: torch.device
) -> list[Tensor]:
    """Row indices for every update of every epoch."""
    count = min(max(round(rows * steps_per_row / config.minibatch_steps), 1), rows)
    orders = torch.from_numpy(np.stack([rng.permutation(rows) for _ in range(config.epochs)]))
    return [part for order in orders.to(device) for part in order.tensor_split(count)]
