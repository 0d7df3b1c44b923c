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
DENSE_SHARE = 0.25


def probe(sampler: Sampler) -> list[list[float]]:
    return list(map(summary, random_episodes(sampler)))


def random_episodes(sampler: Sampler) -> list[Episodes]:
    """Two attempts, as jobs like any other: a crash or a hang is handled as it is in training."""
    problem, tasks = sampler.problem, sampler.distribution.sample(TASKS)
    job = Job(tasks, {}, 0, 1, 1, min(problem.horizon, STEPS), deterministic=False)
    return sampler.run_jobs(random_agent(problem).policy, [job, job])


def rewards_are_sparse(episodes: Episodes) -> bool:
    """Whether they seldom change from step to step. A reward for staying alive counts as dense."""
    reward, mask = episodes.reward, episodes.mask
    changes = (reward.diff() != 0)[mask[..., 1:]]
    return bool(changes.sum() < DENSE_SHARE * len(changes) and not (reward[mask] > 0).all())


def summary(episodes: Episodes) -> list[float]:
    """Sums that weigh each step differently, and ignore the order of an observation's numbers."""

    def total(values: Tensor) -> Tensor:  # [task, episode, time] to [task]
        return (values.double() * torch.linspace(1, 2, values.shape[-1])).sum((1, 2))

    gains, losses = episodes.reward.clamp(min=0), episodes.reward.clamp(max=0)
    seen = episodes.observation.double().abs().sum(-1)
    if episodes.pixels is not None:
        real = torch.arange(seen.shape[-1]) <= episodes.length.unsqueeze(-1)
        seen += episodes.pixels.abs().sum(-1, dtype=torch.float64) * real
    sums = [total(gains), total(losses), total(seen)]
    flags = [episodes.length[:, 0], episodes.success[:, 0].nan_to_num(-1)]
    return torch.cat([*sums, *flags]).tolist()
