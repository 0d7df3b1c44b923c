"""Soft actor-critic on replayed trials. `rl2-sac` and `pearl` differ in the features they give it.

    y   = Σ_{k<n} γᵏ (r + γ α H′) + γⁿ Q̄(h′, ã′)      ã ~ π(· | h),  H = −log π(ã) − H*
    L_Q = (Q(h, a) − y)²
    L_π = α log π(ã) − Q(h, ã) + λ ‖ã‖²

Features and targets are computed once for a batch of trials. The actor and critics then take many
steps on its shuffled rows, and whatever made the features takes one, on the sum of their gradients.
"""

import copy
import math
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from msgspec import Meta
from numpy.random import Generator
from torch import Tensor, nn

from metarl.core.options import Count, Fraction, NonNegative, Positive, Range, Widths, option
from metarl.core.problem import Problem

from ..compute.batches import Batch, to_device
from ..maths.adam import AnnealedAdam, mean_metrics
from ..maths.sac import following, n_step_targets, target_entropy
from ..networks.return_scale import ReturnScale
from ..networks.soft_policy import Critics, SquashedActor
from ..returns import discounted_sum
from .replay import TimedTrials, affordable_replay_steps

TEMPERATURE_RATE = 0.01
TARGET_ROWS = 1024  # at once, to stay in a core's cache


@dataclass(frozen=True)
class SacConfig:
    tasks_per_batch: Count = option(
        8, "trials collected between rounds of learning", Range(1 / 4, 2, relative=True)
    )
    reuse: Positive = option(8.0, "steps replayed for each step collected")
    replay_steps: Count = option(1_000_000, "the latest steps that are kept for replay")
    pass_steps: Count = option(4096, "steps of whole trials that are replayed at once")
    minibatch_steps: Count = option(
        256, "steps in each update of the critics", Range(1 / 4, 2, relative=True)
    )
    actor_every: Count = option(2, "updates of the critics for each of the actor")
    critics: Count = option(2, "Q-networks")
    critic_hidden: Widths = option((128, 128), "widths of each critic's hidden layers")
    gamma: Fraction = option(0.97, "discount", (0.9, 0.95, 0.97, 0.99, 0.997))
    n_steps: Count = option(
        3, "rewards that are summed before a target takes the critics' word", (1, 3, 5, 10)
    )
    target_rate: Fraction = option(0.3, "how far the target critics move after each pass")
    pessimism: Fraction = option(
        0.0, "0 takes the mean of the critics, and 1 the lowest", (0.0, 0.5, 1.0)
    )
    exploration: Annotated[float, Meta(gt=0, lt=1)] = option(
        0.7,
        "the policy's entropy, as a share of the actions; it falls to a tenth of this",
        Range(0.2, 0.9),
    )
    action_penalty: NonNegative = option(
        0.0, "λ, which keeps continuous actions small, in spreads of the reward per step"
    )
    lr: Positive = option(
        3e-3,
        "Adam's rate for the actor and critics, annealed to zero",
        Range(1 / 4, 6, relative=True),
    )
    max_gradient_norm: Positive = option(
        1.0, "the encoder's longer gradients are scaled down to this"
    )
    weight_decay: NonNegative = option(0.02, "each update shrinks weights by this × the rate")
    scale_by_class: bool = option(False, "scale returns within each class of task")


def sac_defaults(problem: Problem, episodes: int) -> dict[str, Any]:
    trial = episodes * problem.horizon
    tasks = min(max(3200 // trial, 8), 64)
    return {
        "tasks_per_batch": max(problem.affordable_steps(tasks * trial) // trial, 2),
        "replay_steps": affordable_replay_steps(1_000_000, problem),
        "pass_steps": 1024 if problem.images else min(max(8 * trial, 1024), 8192),
        "episodes": episodes,
    }


@dataclass(frozen=True)
class Horizons(Batch):
    """How far ahead each step's value looks. Each is [trial, time]."""

    discount: Tensor  # 0 where nothing follows
    steps_left: Tensor  # at most, with this one


@dataclass(frozen=True)
class Rows(Batch):
    """Replayed steps. Each is [step, ...]."""

    features: Tensor
    clock: Tensor  # the steps left as shares of the most: [step, discounted or not]
    action: Tensor
    allowed: Tensor
    noise: Tensor


class SoftActorCritic(nn.Module):
    """The critics and the temperature. Values are in standard units, whatever the rewards' are."""

    log_temperature: Tensor

    def __init__(self, config: SacConfig, problem: Problem, features: int, longest: int) -> None:
        """`longest` is the most steps that a value can span."""
        super().__init__()
        self.config, self.problem, self.longest = config, problem, longest
        self.critic = Critics(config.critics, features + 2, config.critic_hidden, problem)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.return_scale = ReturnScale(problem, config.scale_by_class)
        self.span = sum(config.gamma**step for step in range(longest))
        self.register_buffer("log_temperature", torch.tensor(math.log(0.2 / self.span)))

    def configure_optimisers(self, actor: SquashedActor) -> None:
        settings = self.config.lr, math.inf, self.config.weight_decay
        self.actor_optimiser = AnnealedAdam(actor.parameters(), *settings)
        self.critic_optimiser = AnnealedAdam(self.critic.parameters(), *settings)

    def fit_scale(self, trials: TimedTrials, horizons: Horizons) -> None:
        """To the returns of fresh trials, per discounted step."""
        rate = discounted_sum(trials.reward, horizons.discount) / self._remaining(horizons)
        self.return_scale.fit(rate / self.span, trials.mask, trials.classes)

    def learn(
        self,
        actor: SquashedActor,
        features: Tensor,
        allowed: Tensor | None,
        trials: TimedTrials,
        horizons: Horizons,
        real_steps: Tensor,
        progress: float,
        rng: Generator,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Update on the [trial, time] steps whose flat indices are `real_steps`, on the CPU.

        Returns a loss whose gradient in `features` is that of L_Q, and the metrics.
        """
        config, device = self.config, features.device
        noise = torch.from_numpy(rng.standard_normal(trials.action.shape, "float32"))
        noise = to_device(noise, device)
        order = real_steps[torch.from_numpy(rng.permutation(len(real_steps)))].to(device)
        clock = torch.stack([self._remaining(horizons), horizons.steps_left / self.longest], -1)
        allowed = torch.ones_like(noise, dtype=torch.bool) if allowed is None else allowed
        rows = Rows(features.detach(), clock, trials.action, allowed, noise)
        rows = rows.map(lambda tensor: tensor.flatten(0, 1))
        share = config.exploration * (1 - 0.9 * progress)
        entropy = target_entropy(self.problem.action_parts, rows.allowed, share)
        target = self.targets(actor, rows, entropy, trials, horizons).flatten()

        gradients, of_critics, of_actor = [], [], []
        updates = max(round(len(order) / config.minibatch_steps), 1)
        for index, chosen in enumerate(order.tensor_split(updates)):
            minibatch = rows.map(lambda tensor: tensor.index_select(0, chosen))  # noqa: B023
            gradient, metrics = self.critic_step(minibatch, target[chosen], progress)
            gradients.append(gradient)
            of_critics.append(metrics)
            if index % config.actor_every == 0:
                of_actor.append(self.actor_step(actor, minibatch, entropy[chosen], progress))
        with torch.no_grad():
            for old, new in zip(self.target.parameters(), self.critic.parameters(), strict=True):
                old.lerp_(new, config.target_rate)
        loss = (features.flatten(0, 1).index_select(0, order) * torch.cat(gradients)).sum()
        return loss / updates, mean_metrics(of_critics) | mean_metrics(of_actor)

    def q(self, critic: Critics, rows: Rows, action: Tensor) -> Tensor:
        """[critic, step]. A critic gives a reward per step, so Q falls to 0 as time runs out."""
        rate: Tensor = critic(torch.cat([rows.features, rows.clock], dim=1), action)
        return rate * rows.clock[:, 0]

    def soft_terms(
        self, actor: SquashedActor, critic: Critics, rows: Rows
    ) -> tuple[Tensor, Tensor, Tensor]:
        """ã, Q(h, ã) and log π(ã)."""
        policy = actor(rows.features, rows.allowed if self.problem.masked else None)
        action, log_prob = policy.relaxed_sample(rows.noise)
        values = self.q(critic, rows, action)
        if not self.config.pessimism:
            return action, values.mean(0), log_prob
        return action, values.mean(0).lerp(values.amin(0), self.config.pessimism), log_prob

    @torch.no_grad()
    def targets(
        self,
        actor: SquashedActor,
        rows: Rows,
        entropy: Tensor,
        trials: TimedTrials,
        horizons: Horizons,
    ) -> Tensor:
        """y, [trial, time]. H is counted from its target, so it neither pays nor costs to live."""
        size = TARGET_ROWS if entropy.is_cpu else len(entropy)
        pieces = (rows[start : start + size] for start in range(0, len(entropy), size))
        terms = (self.soft_terms(actor, self.target, piece)[1:] for piece in pieces)
        value, log_prob = map(torch.cat, zip(*terms, strict=True))
        bonus = (self.log_temperature.exp() * (-log_prob - entropy)).view(trials.shape)

        # Taking mean × remaining from every value shapes the rewards, which changes no decision.
        discount, remaining = horizons.discount, self._remaining(horizons)
        mean, spread = self.return_scale.of(trials.classes)
        shaping = mean * (discount * following(remaining) - remaining)
        reward = (trials.reward / self.span + shaping) / spread + discount * following(bonus)
        return n_step_targets(reward, value.view(trials.shape), discount, self.config.n_steps)

    def critic_step(
        self, rows: Rows, target: Tensor, progress: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the gradient in the features too."""
        features = rows.features.requires_grad_()
        loss = (self.q(self.critic, rows, rows.action) - target).square().mean()
        self.critic_optimiser.descend(loss, progress, features)
        assert features.grad is not None
        return features.requires_grad_(False).grad, {"value_loss": loss}  # type: ignore[return-value]

    def actor_step(
        self, actor: SquashedActor, rows: Rows, entropy: Tensor, progress: float
    ) -> dict[str, Tensor]:
        """The temperature then moves so as to bring the entropy to its target."""
        temperature = self.log_temperature.exp()
        self.critic.requires_grad_(False)
        action, value, log_prob = self.soft_terms(actor, self.critic, rows)
        self.critic.requires_grad_(True)
        loss = (temperature * log_prob - value).mean()
        if self.config.action_penalty:
            effort = (action * actor.continuous).square().sum(1).mean()
            loss = loss + self.config.action_penalty * effort / self.span
        self.actor_optimiser.descend(loss * self.span, progress)
        log_prob = log_prob.detach().mean()
        shortfall = (entropy.mean() + log_prob).clamp(-1, 1)
        self.log_temperature.add_(shortfall, alpha=TEMPERATURE_RATE).clamp_(-15, 0)
        return {"policy_loss": loss, "entropy": -log_prob, "temperature": temperature}

    def _remaining(self, horizons: Horizons) -> Tensor:
        """The discounted steps left, as a share of `span`."""
        gamma, left = self.config.gamma, horizons.steps_left.clamp(min=1)
        return (
            left if gamma == 1 else (1 - gamma ** left.double()).float() / (1 - gamma)
        ) / self.span
