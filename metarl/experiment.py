"""Reinforcement learning, in the terms of the training loop."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .agent import Agent, Metrics
from .config import RunOptions
from .evaluation import score_tasks
from .sampler import Sampler
from .seeding import seeded_torch


@dataclass
class RlExperiment:
    learner: Agent[Any]
    sampler: Sampler
    options: RunOptions

    def train_step(self, iteration: int, progress: float) -> tuple[int, dict[str, float]]:
        self.sampler.seed(self.options.seed, "train", iteration)
        start = time.perf_counter()
        with seeded_torch(self.options.seed, "learner", iteration):
            learned = _as_floats(self.learner.train_step(self.sampler, progress))
        seconds, tally = time.perf_counter() - start, self.sampler.tally
        return tally.steps, {
            **_before_and_after("train", tally.stages),
            "train/diverged_episodes": tally.diverged,
            **{f"learner/{name}": value for name, value in learned.items()},
            "time/sampling_seconds": tally.seconds,
            "time/learning_seconds": seconds - tally.seconds,
            "time/steps_per_second": tally.steps / seconds,
        }

    def validate(self) -> tuple[list[float], dict[str, float]]:
        """Always on the same tasks with the same noise, so that checkpoints compare closely."""
        self.sampler.seed(self.options.seed, "validation")
        tasks = self.sampler.draw_tasks(self.options.validation_tasks, "validation")
        scores = score_tasks(self.learner, self.sampler, tasks, self.learner.stages)
        means = torch.stack([scores.returns.nanmean(0), scores.success.nanmean(0)], dim=1).tolist()
        mean_return, success = means[-1]
        score = [0.0 if math.isnan(success) else success, mean_return]
        return score, _before_and_after("validation", means)

    def headline(self, metrics: dict[str, float]) -> str:
        words = f"return {metrics.get('train/return_after', math.nan):.4g}"
        if "train/success_after" in metrics:
            words += f"  success {metrics['train/success_after']:.0%}"
        return words


def _before_and_after(split: str, stages: Sequence[Sequence[float]]) -> dict[str, float]:
    named = {"before": stages[0], "after": stages[-1]} if len(stages) > 1 else {"after": stages[0]}
    return {
        f"{split}/{measure}_{when}": value
        for when, stage in named.items()
        for measure, value in zip(("return", "success"), stage, strict=True)
        if not math.isnan(value)
    }


def _as_floats(metrics: Metrics) -> dict[str, float]:
    """With one wait for the GPU, not one for each metric."""
    remote = {k: v for k, v in metrics.items() if isinstance(v, torch.Tensor) and not v.is_cpu}
    fetched = torch.stack([v.detach().float() for v in remote.values()]).tolist() if remote else []
    local = {
        k: v.item() if isinstance(v, torch.Tensor) else v
        for k, v in metrics.items()
        if k not in remote
    }
    return local | dict(zip(remote, fetched, strict=True))
