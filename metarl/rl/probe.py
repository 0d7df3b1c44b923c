"""A few numbers that tell environments apart: what some fixed, random actions get from them."""

import torch
from torch import Tensor

from metarl.core.episodes import Episodes
from metarl.sampling.rollout import Job
from metarl.sampling.sampler import Sampler

from .evaluation import random_agent

TASKS = 4
# A chaotic simulation would blow a difference between two CPUs' rounding up over a longer stretch.
STEPS = 100


def probe(sampler: Sampler) -> list[list[float]]:
    """Two attempts, as jobs like any other: a crash or a hang is handled as it is in training."""
    problem, tasks = sampler.problem, sampler.distribution.sample(TASKS)
    job = Job(tasks, {}, 0, 1, 1, min(problem.horizon, STEPS), deterministic=False)
    return list(map(_summary, sampler.run_jobs(random_agent(problem).policy, [job, job])))


def _summary(episodes: Episodes) -> list[float]:
    """Sums that weigh each step differently, and ignore the order of an observation's numbers."""

    def total(values: Tensor) -> Tensor:  # [task, episode, time] to [task]
        return (values.double() * torch.linspace(1, 2, values.shape[-1])).sum((1, 2))

    gains, losses = episodes.reward.clamp(min=0), episodes.reward.clamp(max=0)
    sums = [total(gains), total(losses), total(episodes.observation.double().abs().sum(-1))]
    flags = [episodes.length[:, 0], episodes.success[:, 0].nan_to_num(-1)]
    return torch.cat([*sums, *flags]).tolist()
