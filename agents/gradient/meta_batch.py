"""The samples of every stage of a batch of tasks, and a few of them for the Fisher matrix."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..compute.batches import Batch
from ..maths.distributions import Distribution
from .inner_loop import Samples


@dataclass(frozen=True)
class MetaBatch(Batch):
    stages: tuple[Samples, ...]  # the last is from the adapted policies
    old_policy: Distribution | None = None  # π_θ′ on the last stage, before the outer step

    @property
    def query(self) -> Samples:
        return self.stages[-1]

    @property
    def mask(self) -> Tensor:  # type: ignore[override]
        """Of its longest stage."""
        return max((stage.mask for stage in self.stages), key=lambda mask: mask.shape[1])

    def subsample(self, steps: int, rng: Generator) -> Self:
        """About this many steps of each stage, over all tasks. Zero keeps them all."""
        *support, query = self.stages
        count = math.ceil(steps / len(query.mask))
        if not 0 < count < query.mask.shape[1]:
            return self
        thinned = [_by_advantage(samples, count, rng) for samples in support]
        return replace(
            self, stages=(*thinned, query.take(_stratified(query.mask.float(), count, rng)))
        )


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
