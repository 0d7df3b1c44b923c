"""The actor-critic loss that RL² and the multi-task baseline share (Schulman et al. 2017)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metarl.options import Count, NonNegative, Positive, option

from .distributions import Distribution
from .returns import clipped_objective, sampled_kl


@dataclass(frozen=True)
class ActorCriticConfig:
    lr: Positive = option(1e-3, "Adam's rate, annealed to zero")
    max_gradient_norm: Positive = option(1.0, "longer gradients are scaled down to this")
    entropy_bonus: NonNegative = option(0.0, "weight of the entropy, annealed to zero")
    value_weight: Positive = option(0.5, "weight of the critic's squared error")


@dataclass(frozen=True)
class PpoConfig(ActorCriticConfig):
    epochs: Count = option(4, "passes over each batch")
    minibatch_steps: Count = option(2000, "steps in each Adam update")
    clip: Positive = option(0.2, "ε of the clipped objective")


def actor_critic_terms(
    policy: Distribution,
    value: Tensor,
    batch: Mapping[str, Tensor],
    config: ActorCriticConfig,
    progress: float,
) -> dict[str, Tensor]:
    """Per-step values, whose `loss` is to be minimised. Its actor part is clipped only for PPO."""
    log_prob = policy.log_prob(batch["action"])
    log_ratio = (log_prob - batch["log_prob"]).where(batch["mask"], 0)
    if isinstance(config, PpoConfig):
        policy_loss = -clipped_objective(log_ratio, batch["advantage"], config.clip)
    else:
        policy_loss = -log_prob * batch["advantage"]
    value_loss, entropy = (value - batch["target"]).square(), policy.entropy()
    bonus = config.entropy_bonus * (1 - progress) * entropy
    return {
        "loss": policy_loss + config.value_weight * value_loss - bonus,
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "kl": sampled_kl(log_ratio.detach()),
    }


def backward(terms: Mapping[str, Tensor], mask: Tensor, steps: Tensor) -> dict[str, Tensor]:
    """Accumulate the gradient of Σ loss / `steps`, and return the mean of each term."""
    (terms["loss"].where(mask, 0).sum() / steps.clamp(min=1)).backward()
    with torch.no_grad():
        sums = torch.stack(list(terms.values())).where(mask, 0).flatten(1).sum(1)
        return dict(zip(terms, sums / mask.sum().clamp(min=1), strict=True))


def minibatches(
    rows: int, steps_per_row: int, config: PpoConfig, rng: Generator, device: torch.device
) -> list[Tensor]:
    """Row indices for every update of every epoch."""
    count = min(max(round(rows * steps_per_row / config.minibatch_steps), 1), rows)
    orders = torch.from_numpy(np.stack([rng.permutation(rows) for _ in range(config.epochs)]))
    return [part for order in orders.to(device) for part in order.tensor_split(count)]
