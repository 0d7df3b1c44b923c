"""MAML with a TRPO outer step (Finn et al. 2017, section 5.3).

maximise mean[π_θ′ / π_old A]   subject to   mean KL(π_old ‖ π_θ′) ≤ δ
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metarl.agent import Metrics
from metarl.options import Count, Natural, NonNegative, Positive, option

from . import parallel
from .adaptation import Samples
from .maml import Maml, MamlConfig
from .mlp_policy import per_task
from .trust_region import Product, conjugate_gradient, fisher_product, flatten, line_search

# Above this many activations, Fisher products rebuild their graphs rather than keep them.
KEPT_ACTIVATIONS = {"cpu": 8_000_000, "cuda": 200_000_000}


@dataclass(frozen=True)
class MamlTrpoConfig(MamlConfig):
    max_kl: Positive = option(0.01, "size of the trust region, δ")
    cg_iterations: Count = option(10, "conjugate-gradient iterations")
    damping: NonNegative = option(0.01, "added to the Fisher matrix's diagonal")
    fisher_samples: Natural = option(4000, "steps of a stage that estimate it; 0 takes them all")
    backtracks: Count = option(10, "attempts of the line search")


class MamlTrpo(Maml[MamlTrpoConfig]):
    Config = MamlTrpoConfig

    def outer_step(self, stages: Sequence[Samples], progress: float, rng: Generator) -> Metrics:
        config, parameters = self.config, self.meta_parameters
        old, metrics = self.backward_policy_gradient(stages)
        gradient = -flatten(p.grad for p in parameters if p.grad is not None)
        self.zero_grad()

        fisher = self.fisher(self.subsample(stages, rng))
        direction, curvature = conjugate_gradient(
            lambda vector: fisher(vector) + config.damping * vector, gradient, config.cg_iterations
        )
        step = direction * (2 * config.max_kl / curvature.clamp(min=1e-30)).sqrt()
        outcome = line_search(
            parameters, step, lambda: self.compare(stages, old), config.max_kl, config.backtracks
        )
        return {**metrics, **outcome, "gradient_norm": gradient.norm()}

    def subsample(self, stages: Sequence[Samples], rng: Generator) -> list[Samples]:
        """A few steps of each stage, from which to estimate the Fisher matrix."""
        *support, query = stages
        count = math.ceil(self.config.fisher_samples / len(query.mask))
        if not 0 < count < query.mask.shape[1]:
            return list(stages)
        thinned = [_by_advantage(samples, count, rng) for samples in support]
        return [*thinned, query.take(_stratified(query.mask.float(), count, rng))]

    def fisher(self, stages: Sequence[Samples]) -> Product:
        """v ↦ F v, for the Fisher matrix of the adapted policy with respect to θ."""
        tasks, chunks = len(stages[0].mask), self.chunks(stages)
        budget = KEPT_ACTIVATIONS.get(self.device.type, KEPT_ACTIVATIONS["cuda"])
        room = len(chunks) * budget // (tasks * self.activations(stages))
        kept = list(parallel.each(self.chunk_fisher, chunks[:room], self.device))

        def product(vector: Tensor) -> Tensor:
            def of_chunk(index: int) -> Tensor:
                return (kept[index] if index < room else self.chunk_fisher(chunks[index]))(vector)

            parts = parallel.each(of_chunk, range(len(chunks)), self.device)
            return sum(parts, torch.zeros_like(vector)) / tasks

        return product

    def chunk_fisher(self, stages: Sequence[Samples]) -> Product:
        query = stages[-1]
        weights = per_task(dict(self.weights), len(query.mask))
        for stage, (support, following) in enumerate(pairwise(stages)):
            stepped = self.inner_step(weights, support, stage, not self.config.first_order)
            # A subsample gives only the derivative. The value is the whole batch's step.
            weights = {k: following.weights[k] + (w - w.detach()) for k, w in stepped.items()}
        policy = self.policy.distribution(weights, query.observation)
        share = query.mask / query.mask.sum(1, keepdim=True).clamp(min=1).to(query.advantage)
        return fisher_product(policy, self.meta_parameters, share)


def _by_advantage(samples: Samples, count: int, rng: Generator) -> Samples:
    """An importance sample for mean[A f(s, a)], with as many positive A as negative.

    The inner step's Hessian has that form, and is most of the noise in a uniform sample.
    """
    advantage, steps = samples.advantage, samples.mask.shape[1]
    by_sign = torch.cat([advantage, -advantage], dim=1).clamp(min=0)
    taken = samples.take(_stratified(by_sign, count, rng) % steps)
    size = samples.task_mean(advantage.abs()).unsqueeze(1)
    return replace(taken, advantage=taken.advantage.sign() * size)


def _stratified(weight: Tensor, count: int, rng: Generator) -> Tensor:
    """[task, count] indices, one from each equal share of a task's [task, sample] weights."""
    total = weight.cumsum(1)
    quantile = torch.from_numpy((np.arange(1, count + 1) - rng.random(count)) / count).to(total)
    return torch.searchsorted(total, quantile * total[:, -1:])
