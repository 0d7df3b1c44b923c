"""ProMP (Rothfuss et al. 2019).

    inner:  mean[π_θ / π_old A]
    outer:  mean[min(ρ A, clip(ρ) A)] − η KL(π_old ‖ π_θ),   ρ = π_θ′ / π_old′

The inner ratio has the gradient of log π, but its Hessian also holds ∇log π ∇log πᵀ. That is the
low-variance curvature estimate, which credits θ for how it explores before adapting.
"""

from dataclasses import dataclass, replace

import torch
from numpy.random import Generator
from torch import Tensor

from metarl.core.episodes import Episodes
from metarl.core.learner import Metrics
from metarl.core.options import Count, NonNegative, Positive, Range, option

from ..maths.adam import AnnealedAdam, mean_metrics
from ..maths.distributions import Distribution
from ..maths.ppo import clipped_objective, sampled_kl
from .inner_loop import Samples
from .maml import Maml, MamlConfig
from .meta_batch import MetaBatch


@dataclass(frozen=True)
class PrompConfig(MamlConfig):
    lr: Positive = option(3e-3, "Adam's rate, annealed to zero", Range(1 / 4, 6, relative=True))
    max_gradient_norm: Positive = option(1.0, "longer gradients are scaled down to this")
    epochs: Count = option(5, "Adam steps on each meta-batch", (1, 2, 4, 8))
    clip: Positive = option(0.3, "ε of the clipped objective")
    kl_penalty: NonNegative = option(5e-4, "η, which holds the policies before adaptation near")


def log_ratio(policy: Distribution, samples: Samples) -> Tensor:
    """log π / π_old. Samples without stored probabilities are fresh from `policy`, so it is 0."""
    log_prob = policy.log_prob(samples.action)
    old = log_prob.detach() if samples.log_prob is None else samples.log_prob
    return (log_prob - old).where(samples.mask, 0).clamp(max=20)


class Promp(Maml[PrompConfig]):
    """It collects episodes and estimates advantages as MAML does."""

    Config = PrompConfig

    def configure_optimisers(self) -> None:
        super().configure_optimisers()
        config = self.config
        self.optimiser = AnnealedAdam(self.meta_parameters, config.lr, config.max_gradient_norm)

    def inner_objective(self, policy: Distribution, samples: Samples) -> Tensor:
        """J = mean[π_θ / π_old A]."""
        return samples.task_mean(log_ratio(policy, samples).exp() * samples.advantage)

    def loss(self, batch: MetaBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """−mean[min(ρ A, clip(ρ) A)] + η KL(π_old ‖ π_θ) for each task, and [task] metrics."""
        (*support, query), policies = batch.stages, self.policies(batch)
        inner_kl = query.advantage.new_zeros(len(query.mask))
        for samples in support:
            inner_kl = inner_kl + samples.task_mean(sampled_kl(log_ratio(next(policies), samples)))
        adapted = next(policies)
        log_rho = log_ratio(adapted, query)
        policy_loss = -query.task_mean(
            clipped_objective(log_rho, query.advantage, self.config.clip)
        )
        return policy_loss + self.config.kl_penalty * inner_kl, {
            "policy_loss": policy_loss.detach(),
            "kl": query.task_mean(sampled_kl(log_rho.detach())),
            "inner_kl": inner_kl.detach(),
            "entropy": query.task_mean(adapted.detach().entropy()),
        }

    def update(
        self, batch: MetaBatch, episodes: Episodes, progress: float, rng: Generator
    ) -> Metrics:
        """Several steps of Adam on the same meta-batch."""
        batch, epochs = self.with_old_log_probs(batch), []
        for _ in range(self.config.epochs):
            by_task = self.inner_loop.pieces.backward_rows(self.loss, batch, self.meta_parameters)
            means = {name: values.mean() for name, values in by_task.items()}
            epochs.append(means | {"gradient_norm": self.optimiser.annealed_step(progress)})
        self.update_normaliser(episodes)
        return mean_metrics(epochs)

    @torch.no_grad()
    def with_old_log_probs(self, batch: MetaBatch) -> MetaBatch:
        def log_probs(batch: MetaBatch) -> tuple[Tensor, ...]:
            return tuple(
                self.inner_loop.distribution(samples.weights, samples).log_prob(samples.action)
                for samples in batch.stages
            )

        pairs = zip(batch.stages, self.inner_loop.pieces.map(log_probs, batch), strict=True)
        return MetaBatch(tuple(replace(samples, log_prob=old) for samples, old in pairs))
