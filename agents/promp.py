"""ProMP (Rothfuss et al. 2019).

    inner:  mean[π_θ / π_old A]
    outer:  mean[min(ρ A, clip(ρ) A)] − η KL(π_old ‖ π_θ),   ρ = π_θ′ / π_old′

The inner ratio has the gradient of log π, but its Hessian also holds ∇log π ∇log πᵀ. That is the
low-variance curvature estimate, which credits θ for how it explores before adapting.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from numpy.random import Generator
from torch import Tensor

from metarl.agent import Metrics
from metarl.options import Count, NonNegative, Positive, option
from metarl.problem import Problem

from . import parallel
from .adaptation import Samples
from .distributions import Distribution
from .maml import Maml, MamlConfig
from .mlp_policy import per_task
from .optimisation import AnnealedAdam, mean_metrics
from .returns import clipped_objective, sampled_kl


@dataclass(frozen=True)
class PrompConfig(MamlConfig):
    lr: Positive = option(3e-3, "Adam's rate, annealed to zero")
    max_gradient_norm: Positive = option(1.0, "longer gradients are scaled down to this")
    epochs: Count = option(5, "Adam steps on each meta-batch")
    clip: Positive = option(0.3, "ε of the clipped objective")
    kl_penalty: NonNegative = option(5e-4, "η, which holds the policies before adaptation near")


@dataclass(frozen=True)
class ScoredSamples(Samples):
    log_prob: Tensor  # [task, sample], under the weights that chose the actions


class Promp(Maml[PrompConfig]):
    Config = PrompConfig

    def __init__(self, config: PrompConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.optimiser = AnnealedAdam(self.meta_parameters, config.lr, config.max_gradient_norm)

    def inner_objective(self, policy: Distribution, samples: Samples) -> Tensor:
        return samples.task_mean(_log_ratio(policy, samples).exp() * samples.advantage)

    def outer_step(self, stages: Sequence[Samples], progress: float, rng: Generator) -> Metrics:
        chunks = list(parallel.each(self.scored, self.chunks(stages), self.device))
        loss_of, epochs = partial(self.loss, tasks=len(stages[0].mask)), []
        for _ in range(self.config.epochs):
            parts = parallel.accumulate_gradients(loss_of, chunks, self.meta_parameters)
            means = {name: torch.cat([part[name] for part in parts]).mean() for name in parts[0]}
            epochs.append(means | {"gradient_norm": self.optimiser.descend(progress)})
        return mean_metrics(epochs)

    @torch.no_grad()
    def scored(self, stages: Sequence[Samples]) -> list[Samples]:
        policies = (self.policy.distribution(s.weights, s.observation) for s in stages)
        return [
            ScoredSamples(**vars(samples), log_prob=policy.log_prob(samples.action))
            for samples, policy in zip(stages, policies, strict=True)
        ]

    def loss(self, stages: Sequence[Samples], tasks: int) -> tuple[Tensor, dict[str, Tensor]]:
        """A chunk's share of the mean loss over `tasks`, and its [task] metrics."""
        *support, query = stages
        weights = per_task(dict(self.weights), len(query.mask))
        inner_kl = query.advantage.new_zeros(len(query.mask))
        for stage, samples in enumerate(support):
            policy = self.policy.distribution(weights, samples.observation)
            inner_kl = inner_kl + samples.task_mean(sampled_kl(_log_ratio(policy, samples)))
            weights = self.ascend(weights, policy, samples, stage, not self.config.first_order)
        policy = self.policy.distribution(weights, query.observation)
        log_ratio = _log_ratio(policy, query)
        loss = -query.task_mean(clipped_objective(log_ratio, query.advantage, self.config.clip))
        metrics = {
            "policy_loss": loss.detach(),
            "kl": query.task_mean(sampled_kl(log_ratio.detach())),
            "inner_kl": inner_kl.detach(),
            "entropy": query.task_mean(policy.detach().entropy()),
        }
        return (loss + self.config.kl_penalty * inner_kl).sum() / tasks, metrics


def _log_ratio(policy: Distribution, samples: Samples) -> Tensor:
    """Samples that have not been scored are fresh from `policy`, so their ratio is one."""
    log_prob = policy.log_prob(samples.action)
    old = samples.log_prob if isinstance(samples, ScoredSamples) else log_prob.detach()
    return (log_prob - old).where(samples.mask, 0).clamp(max=20)
