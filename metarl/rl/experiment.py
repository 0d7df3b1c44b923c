"""Reinforcement learning, in the terms of the commands."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch

from metarl.core.episodes import Episodes
from metarl.core.hardware import usable_cores
from metarl.core.problem import TaskBatch
from metarl.run import sizes
from metarl.run.config import RunOptions, Setup
from metarl.sampling.pools import Pool, RayPool, WorkerPool
from metarl.sampling.sampler import Sampler
from metarl.sampling.watchdog import Watchdog
from metarl.tasks import Split
from metarl.tasks.identity import is_built_in
from metarl.training.experiment import (
    Experiment,
    Iteration,
    Request,
    Validation,
    as_floats,
    place_learner,
)

from . import probe
from .agent import Agent
from .evaluation import Scores, random_agent, score_tasks
from .summary import class_success, figures, logged, summarise
from .trained import TrainedAgent

log = logging.getLogger("metarl")


@dataclass
class RlExperiment(Experiment):
    learner: Agent[Any]
    sampler: Sampler
    options: RunOptions

    def __post_init__(self) -> None:
        self.tasks = self.sampler.distribution
        self._mentioned: set[str] = set()

    @classmethod
    @contextmanager
    def open(
        cls, setup: Setup, ray: str | None, training: bool = False, seconds: float = math.inf
    ) -> Iterator[Self]:
        assert isinstance(setup.agent, Agent)
        if training and ray is None and setup.agent.trainable:
            _mention_idle_cores(setup)
        place_learner(setup)
        with closing(_pool(setup.run, ray)) as pool, closing(Watchdog(seconds)) as watchdog:
            sampler = Sampler(setup.tasks, pool, setup.run.jobs, setup.agent.problem, watchdog)
            yield cls(setup.agent, sampler, setup.run)

    @staticmethod
    def for_use(learner: Any, seed: int) -> TrainedAgent:
        return TrainedAgent(learner, seed)

    def train_step(self, iteration: int, progress: float) -> Iteration:
        self.sampler.seed(self.options.seed, "train", iteration)
        if self.options.first_horizon:
            whole = self.sampler.problem.horizon
            self.sampler.horizon = grown_horizon(self.options.first_horizon, whole, progress)
        self.sampler.steps_left = (self.options.steps or math.inf) * (1 - progress)
        start = time.perf_counter()
        if progress == 0:
            self.learner.measure_scales(self.sampler)
        learned: dict[str, float] = {}
        if not self.sampler.tally.stages:
            learned = as_floats(self.learner.train_step(self.sampler, progress))
        seconds, tally = time.perf_counter() - start, self.sampler.tally
        metrics = logged("train", [scores for _, scores in tally.stages])
        if len(self.sampler.problem.groups) > 1:
            tasks, scores = tally.stages[-1]
            metrics |= class_success(scores["success"], tasks.groups)
        metrics |= {
            "train/diverged_episodes": tally.diverged,
            **{f"learner/{name}": value for name, value in learned.items()},
            "time/sampling_seconds": tally.seconds,
            "time/learning_seconds": seconds - tally.seconds,
            "time/steps_per_second": tally.steps / seconds,
        }
        batches = {id(batch): batch.tasks for batch, _ in tally.stages}.values()
        return Iteration(tally.steps, metrics, [task for batch in batches for task in batch])

    def validate(self) -> Validation:
        """Always on the same tasks with the same noise, so that checkpoints compare closely."""
        self.sampler.seed(self.options.seed, "validation")
        tasks = self.sampler.draw_tasks(self.options.validation_tasks, "validation")
        scores = score_tasks(self.learner, self.sampler, tasks, self.learner.stages)
        last = torch.stack([scores.success[:, -1].nan_to_num(), scores.returns[:, -1]])
        stages = [
            {name: score[:, stage] for name, score in scores.by_name.items()}
            for stage in range(self.learner.stages)
        ]
        self._mention_missing(scores)
        return Validation(last.numpy(), logged("validation", stages))

    def default_count(self, split: Split) -> int:
        if self.tasks.cheap:
            return 1000
        classes = len({self.tasks.group(task) for task in self.tasks.sample(100, split)})
        return classes * max(50 if classes <= 5 else 10, 100 // classes)

    def evaluate(self, request: Request) -> tuple[dict[str, Any], dict[str, Any]]:
        agent, sampler = self.learner, self.sampler
        sampler.seed(request.seed, "evaluation")
        tasks = TaskBatch(request.tasks, self.tasks.features, self.tasks.group)
        scores = score_tasks(agent, sampler, tasks, request.stages, request.deterministic)
        diverged = sampler.tally.diverged
        chance = score_tasks(random_agent(agent.problem), sampler, tasks, stages=1)
        result = {
            **summarise(scores, tasks.groups, agent.episodes_per_stage),
            "random": figures(chance, stage=0),
            "diverged_episodes": diverged,
        }
        self._mention_missing(scores)
        per_task = {name: score.tolist() for name, score in scores.by_name.items()}
        return result, {
            "per_task": {"class": tasks.groups} | per_task,
            "reward_by_step": scores.reward_by_step.tolist(),
        }

    def _mention_missing(self, scores: Scores) -> None:
        """No error, since an environment may report a metric only once the agent gets far."""
        for name, values in scores.metrics.items():
            if values.isnan().all() and name not in self._mentioned:
                self._mentioned.add(name)
                log.warning(f"No episode has reported the metric {name!r}. Is that its name?")

    @cached_property
    def _random_episodes(self) -> list[Episodes]:
        return probe.random_episodes(self.sampler)

    def probe(self) -> list[list[float]]:
        return list(map(probe.summary, self._random_episodes))

    def finds_sparse_rewards(self) -> bool:
        if is_built_in(self.tasks.found_as) or self.tasks.sparse_rewards is not None:
            return False
        return probe.rewards_are_sparse(self._random_episodes[0])

    def headline(self, metrics: dict[str, float]) -> str:
        words = "some episodes diverged"
        if "train/return_after" in metrics:
            words = f"return {metrics['train/return_after']:.4g}"
        if "train/success_after" in metrics:
            words += f"  success {metrics['train/success_after']:.0%}"
        return words


def grown_horizon(first: int, whole: int, progress: float) -> int:
    """Near `first` for the first half of a run, and `whole` for its last twentieth."""
    return min(round(first * (whole / first) ** min(progress / 0.95, 1) ** 3), whole)


def _pool(options: RunOptions, ray: str | None) -> Pool:
    if ray is not None:
        return RayPool(ray)
    workers = options.workers
    if workers is None:
        workers = usable_cores() if options.jobs > 1 and usable_cores() > 1 else 0
    return WorkerPool(min(workers, options.jobs)) if workers else Pool()


def _mention_idle_cores(setup: Setup) -> None:
    options = setup.run
    usual = sizes.jobs_for_this_machine(setup.agent)
    wanted = min(usual, usable_cores()) if options.workers is None else options.workers
    if options.jobs < wanted and (options.workers or not setup.tasks.cheap):
        log.warning(
            f"Rollouts use {options.jobs} of {wanted} {'workers' if options.workers else 'cores'}. "
            f"A new run with --jobs {wanted} would use them all."
        )
