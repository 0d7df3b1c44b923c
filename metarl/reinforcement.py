"""Reinforcement learning, in the terms of the commands."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch

from .agent import Agent
from .config import RunOptions, Setup
from .evaluation import random_agent, score_tasks
from .experiment import Experiment, Request, as_floats
from .hardware import usable_cores
from .launch import open_sampler
from .problem import TaskBatch
from .sampler import Sampler
from .seeding import seeded_torch
from .summary import figures, held_out, summarise
from .tasks import Split, TaskDistribution
from .trained import TrainedAgent

log = logging.getLogger("metarl")


@dataclass
class RlExperiment(Experiment):
    learner: Agent[Any]
    sampler: Sampler
    options: RunOptions

    @classmethod
    @contextmanager
    def open(cls, setup: Setup, ray: str | None, training: bool = False) -> Iterator[Self]:
        assert isinstance(setup.agent, Agent)
        if training and ray is None and setup.agent.trainable:
            _mention_idle_cores(setup)
        with open_sampler(setup, ray) as sampler:
            yield cls(setup.agent, sampler, setup.run)

    @staticmethod
    def for_use(learner: Any, seed: int) -> TrainedAgent:
        return TrainedAgent(learner, seed)

    def train_step(self, iteration: int, progress: float) -> tuple[int, dict[str, float]]:
        self.sampler.seed(self.options.seed, "train", iteration)
        if self.options.first_horizon:
            whole = self.sampler.problem.horizon
            self.sampler.horizon = grown_horizon(self.options.first_horizon, whole, progress)
        start = time.perf_counter()
        with seeded_torch(self.options.seed, "learner", iteration):
            learned = as_floats(self.learner.train_step(self.sampler, progress))
        seconds, tally = time.perf_counter() - start, self.sampler.tally
        return tally.steps, {
            **_before_and_after("train", tally.stages),
            **{f"train_success/{name}": mean for name, mean in tally.class_success.items()},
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

    def evaluate(self, request: Request) -> tuple[dict[str, Any], dict[str, Any]]:
        agent, sampler, split = self.learner, self.sampler, request.split
        count = request.count or _default_count(sampler.distribution, split)
        sampler.seed(request.seed, "evaluation")
        tasks = TaskBatch.sample(sampler.distribution, count, split, request.seed)
        scores = score_tasks(agent, sampler, tasks, request.stages, request.deterministic)
        diverged = sampler.tally.diverged
        chance = score_tasks(random_agent(agent.problem), sampler, tasks, stages=1)
        result = {
            "held_out": split != "train" and held_out(sampler.distribution, tasks.tasks),
            "tasks": len(tasks),
            **summarise(scores, tasks.groups, agent.episodes_per_stage),
            "random": figures(chance.returns[:, 0].numpy(), chance.success[:, 0].numpy()),
            "diverged_episodes": diverged,
        }
        per_task = {"return": scores.returns.tolist(), "success": scores.success.tolist()}
        return result, {"per_task": {"class": tasks.groups} | per_task}

    def headline(self, metrics: dict[str, float]) -> str:
        words = f"return {metrics.get('train/return_after', math.nan):.4g}"
        if "train/success_after" in metrics:
            words += f"  success {metrics['train/success_after']:.0%}"
        return words


def grown_horizon(first: int, whole: int, progress: float) -> int:
    """Near `first` for the first half of a run, and `whole` for its last twentieth."""
    return min(round(first * (whole / first) ** min(progress / 0.95, 1) ** 3), whole)


def _before_and_after(split: str, stages: Sequence[Sequence[float]]) -> dict[str, float]:
    named = {"before": stages[0], "after": stages[-1]} if len(stages) > 1 else {"after": stages[0]}
    return {
        f"{split}/{measure}_{when}": value
        for when, stage in named.items()
        for measure, value in zip(("return", "success"), stage, strict=True)
        if not math.isnan(value)
    }


def _default_count(tasks: TaskDistribution, split: Split) -> int:
    if tasks.cheap:
        return 1000
    classes = len({tasks.group(task) for task in tasks.sample(100, split)})
    return classes * max(50 if classes <= 5 else 10, 100 // classes)


def _mention_idle_cores(setup: Setup) -> None:
    options = setup.run
    wanted = usable_cores() if options.workers is None else options.workers
    if options.jobs < wanted and (options.workers or not setup.tasks.cheap):
        log.warning(
            f"Rollouts use {options.jobs} of {wanted} cores. A new run with --jobs {wanted} "
            "would use them all."
        )
