"""Adapting by gradient (Finn et al. 2017): what MAML, ProMP and fine-tuning share.

θ′ = θ + α ∇ mean[log π_θ(a | s) A(s, a)]     on each task's own episodes
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor

from metarl.core.episodes import Episodes
from metarl.core.options import Count, Fraction, Natural, Positive, Range, Widths, option

from .. import returns
from ..compute.batches import Batch, map_tensors, pack, to_device
from ..compute.pieces import Pieces
from ..maths.distributions import Distribution
from ..maths.inner_step import Weights, gradient_step
from ..maths.linear_baseline import WIDEST, linear_baseline, sketch
from ..mlp_policy import MlpPolicy, per_task
from ..networks.images import IMAGE_MODULE
from ..networks.mlp import Activation


@dataclass(frozen=True)
class InnerLoopConfig:
    tasks_per_batch: Count = option(20, "tasks in a meta-batch", Range(1 / 4, 2, relative=True))
    episodes: Count = option(20, "episodes on each task for one inner step")
    inner_steps: Natural = option(1, "gradient steps of adaptation")
    inner_lr: Positive = option(0.1, "size of an inner step, α", Range(1 / 30, 4, relative=True))
    extra_step_scale: Positive = option(0.5, "test step k past inner_steps has size α × this / k")
    hidden: Widths = option(
        (64, 64),
        "widths of the policy's hidden layers",
        ((64,), (64, 64), (128, 128), (64, 64, 64)),
    )
    activation: Activation = option(
        "tanh", "tanh or relu, between the hidden layers", ("tanh", "relu")
    )
    image_module: str = option("", IMAGE_MODULE)
    action_scale: Positive = option(
        0.5, "initial action noise, where the action box spans ±1", Range(1 / 2, 2, relative=True)
    )
    gamma: Fraction = option(0.99, "discount", (0.9, 0.95, 0.97, 0.99, 0.997))
    gae_lambda: Fraction = option(1.0, "λ of the advantage estimate", (0.5, 0.8, 0.9, 0.95, 0.98))


NETWORK_OPTIONS = ("hidden", "activation", "image_module", "action_scale")


@dataclass(frozen=True)
class Samples(Batch):
    """The steps of one stage, on the learner's device."""

    observation: Tensor  # [task, sample, observation], normalised
    action: Tensor  # [task, sample, action]
    advantage: Tensor  # [task, sample], standardised within each task
    mask: Tensor  # [task, sample]
    weights: Weights  # [task, ...], those that chose the actions
    log_prob: Tensor | None = None  # [task, sample], under those weights, where that is needed
    pixels: Tensor | None = None  # [task, sample, pixel]

    def task_mean(self, value: Tensor) -> Tensor:  # [task, sample] to [task]
        return returns.masked_mean(value, self.mask, dim=1).squeeze(1)

    def take(self, samples: Tensor) -> Self:
        """The steps at these [task, sample] indices."""
        tasks = torch.arange(len(samples), device=samples.device).unsqueeze(1)
        return replace(replace(self, weights={})[tasks, samples], weights=self.weights)


def policy_gradient_objective(policy: Distribution, samples: Samples) -> Tensor:  # [task]
    """J = mean[log π(a | s) A]."""
    return samples.task_mean(policy.log_prob(samples.action) * samples.advantage)


@dataclass
class InnerLoop:
    policy: MlpPolicy
    config: InnerLoopConfig
    horizon: int
    objective: Callable[[Distribution, Samples], Tensor] = policy_gradient_objective
    log_rate_scales: Mapping[str, Tensor] = field(default_factory=dict)  # where rates are learned

    @property
    def pieces(self) -> Pieces:
        pixels = sum(self.policy.images.sizes) if self.policy.images else 0
        width = sum(self.config.hidden) + len(self.policy.normalise.mean) + pixels
        return Pieces(width)

    @property
    def device(self) -> torch.device:
        return self.policy.normalise.mean.device

    def distribution(self, weights: Weights, samples: Samples) -> Distribution:
        return self.policy.distribution(weights, samples.observation, samples.pixels)

    def advantages(self, episodes: Episodes, weights: Weights) -> tuple[Samples, Tensor]:
        """GAE against a linear baseline, and the variance of the returns that it explains."""
        mask, reward = episodes.mask, episodes.reward.where(episodes.mask, 0)
        seen = episodes.seen, episodes.pixels
        discount = returns.episode_discounts(episodes, self.config.gamma)
        to_go = returns.discounted_sum(reward, discount)
        baseline = linear_baseline(self._baseline_inputs(*seen), to_go, mask, self.horizon)
        advantage = returns.gae(reward, baseline, discount, mask, self.config.gae_lambda)
        advantage = returns.standardise(advantage, mask, dim=(1, 2))
        explained = returns.explained_variance(to_go - baseline[..., :-1], to_go, mask)

        acted_on = map_tensors(lambda x: x[:, :, :-1], seen)
        steps = pack((*acted_on, episodes.action, advantage), mask)
        (observation, pixels, action, advantage), mask = to_device(steps, self.device)
        weights = {name: weight.detach() for name, weight in weights.items()}
        observation = self.policy.normalise(observation)
        return Samples(observation, action, advantage, mask, weights, pixels=pixels), explained

    @torch.no_grad()
    def _baseline_inputs(self, observation: Tensor, pixels: Tensor | None) -> Tensor:
        if pixels is None and observation.shape[-1] <= WIDEST:
            return observation
        observation, pixels = to_device((observation, pixels), self.device)
        return sketch(self.policy.perceive(self.policy.normalise(observation), pixels).cpu())

    def adapt(self, samples: Samples, stage: int) -> Weights:
        """One step from the weights that drew `samples`, with no graph behind the result."""

        @torch.enable_grad()
        def adapted(samples: Samples) -> Weights:
            start = {name: w.detach().requires_grad_() for name, w in samples.weights.items()}
            policy = self.distribution(start, samples)
            stepped = self._step(start, policy, samples, stage, second_order=False)
            return {name: weight.detach() for name, weight in stepped.items()}

        return self.pieces.map(adapted, samples)

    def unroll(
        self,
        theta: Weights,
        stages: Sequence[Samples],
        second_order: bool,
        subsampled: bool = False,
    ) -> Iterator[Distribution]:
        """Each stage's policy as a differentiable function of θ: π_θ first, and π_θ′ last.

        `subsampled` stages give only the derivative of a step. Its value is the whole batch's.
        """
        with torch.enable_grad():
            weights = per_task(theta, len(stages[0].mask))
        for stage, (samples, following) in enumerate(pairwise(stages)):
            with torch.enable_grad():
                policy = self.distribution(weights, samples)
            yield policy
            weights = self._step(weights, policy, samples, stage, second_order)
            if subsampled:
                weights = {k: following.weights[k] + (w - w.detach()) for k, w in weights.items()}
        yield self.distribution(weights, stages[-1])

    @torch.enable_grad()
    def _step(
        self,
        weights: Weights,
        policy: Distribution,
        samples: Samples,
        stage: int,
        second_order: bool,
    ) -> Weights:
        """θ + α ∇J. Tasks are summed, not averaged, so a step does not shrink with their number."""
        rate = self.config.inner_lr
        # Standardised advantages do not shrink near the optimum, so extra steps have to.
        if (extra := stage + 1 - max(self.config.inner_steps, 1)) > 0:
            rate *= self.config.extra_step_scale / extra
        scales = [self.log_rate_scales[name] for name in weights if self.log_rate_scales]
        objective = self.objective(policy, samples).sum()
        return gradient_step(weights, objective, rate, scales, second_order)
