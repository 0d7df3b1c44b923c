"""The actor-critic loss that RL² and the multi-task baseline share (Schulman et al. 2017)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metarl.options import Count, NonNegative, Positive, option

from . import parallel
from .distributions import Distribution, Gaussian
from .optimisation import AnnealedAdam
from .returns import clipped_objective, sampled_kl


@dataclass(frozen=True)
class ActorCriticConfig:
    lr: Positive = option(1e-3, "Adam's rate, annealed to zero")
    max_gradient_norm: Positive = option(1.0, "longer gradients are scaled down to this")
    weight_decay: NonNegative = option(0.0, "each update shrinks weights by this × the rate")
    entropy_bonus: NonNegative = option(0.0, "weight of the entropy, annealed to zero")
    overshoot_penalty: NonNegative = option(0.0, "weight of the mean's squared excess over ±1")
    value_weight: Positive = option(0.5, "weight of the critic's squared error")
    scale_by_class: bool = option(False, "scale returns and advantages within each class of task")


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
    loss = policy_loss + config.value_weight * value_loss - bonus
    if config.overshoot_penalty and isinstance(policy, Gaussian):
        # Far outside the box, noise is clipped away and no gradient brings the mean back.
        loss = loss + config.overshoot_penalty * (policy.mean.abs() - 1).relu().square().sum(-1)
    return {
        "loss": loss,
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "kl": sampled_kl(log_ratio.detach()),
    }


def descend(
    terms_of: Callable[[slice], tuple[Mapping[str, Tensor], Tensor]],
    pieces: Sequence[slice],
    steps: Tensor,
    optimiser: AnnealedAdam,
    progress: float,
) -> dict[str, Tensor]:
    """One Adam step on the mean loss over `steps`. `terms_of` gives a piece's terms and mask."""
    steps = steps.clamp(min=1)

    def loss_of(piece: slice) -> tuple[Tensor, dict[str, Tensor]]:
        terms, mask = terms_of(piece)
        with torch.no_grad():
            shares = torch.stack(list(terms.values())).where(mask, 0).flatten(1).sum(1) / steps
        return terms["loss"].where(mask, 0).sum() / steps, dict(zip(terms, shares, strict=True))

    first, *rest = parallel.accumulate_gradients(loss_of, pieces, optimiser.parameters)
    means = {name: sum((part[name] for part in rest), first[name]) for name in first}
    return means | {"gradient_norm": optimiser.descend(progress)}


def minibatches(
    rows: int, steps_per_row: int, config: PpoConfig, rng: Generator, device: torch.device
) -> list[Tensor]:
    """Row indices for every update of every epoch."""
    count = min(max(round(rows * steps_per_row / config.minibatch_steps), 1), rows)
    orders = torch.from_numpy(np.stack([rng.permutation(rows) for _ in range(config.epochs)]))
    return [part for order in orders.to(device) for part in order.tensor_split(count)]
