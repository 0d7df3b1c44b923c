"""Few-shot supervised learning, in the terms of the commands. Its steps are tasks."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from metarl.core import seeding
from metarl.core.errors import UsageError
from metarl.core.isolation import isolated
from metarl.core.statistics import mean_interval
from metarl.run.config import RunOptions, Setup
from metarl.tasks import Split, Task
from metarl.training.experiment import (
    Experiment,
    Iteration,
    Request,
    Validation,
    as_floats,
    place_learner,
)

from .contracts import FewShotLearner, FewShotTasks, losses
from .trained import TrainedLearner

NUMBERS_PER_BATCH = 4_000_000  # of inputs, so that memory does not grow with the tasks
OVERFLOWED = 1e30


@dataclass
class FewShotExperiment(Experiment):
    learner: FewShotLearner[Any]
    tasks: FewShotTasks
    options: RunOptions

    def __post_init__(self) -> None:
        self.measure = "accuracy" if self.learner.problem.discrete else "mse"
        ways = self.learner.train_ways
        self.training_tasks = self.tasks.with_ways(ways) if ways else self.tasks

    @classmethod
    @contextmanager
    def open(
        cls, setup: Setup, ray: str | None, training: bool = False, seconds: float = math.inf
    ) -> Iterator[Self]:
        assert isinstance(setup.agent, FewShotLearner) and isinstance(setup.tasks, FewShotTasks)
        if ray is not None or setup.run.jobs > 1:
            raise UsageError("jobs and ray share out rollouts, and few-shot tasks have none")
        if setup.run.first_horizon:
            raise UsageError("first_horizon cuts episodes short, and few-shot tasks have none")
        if training:
            setup.tasks.prepare()
        place_learner(setup)
        yield cls(setup.agent, setup.tasks, setup.run)

    @staticmethod
    def for_use(learner: Any, seed: int) -> TrainedLearner:
        return TrainedLearner(learner)

    def train_step(self, iteration: int, progress: float) -> Iteration:
        start, learner, tasks = time.perf_counter(), self.learner, self.training_tasks
        rng = seeding.stream(self.options.seed, "train", iteration, tasks.seed)
        batch = tasks.draw_batch(learner.tasks_per_batch, "train", rng)
        examples = tasks.examples(batch)
        drawn = time.perf_counter()
        learned = as_floats(learner.train_step(examples.to(learner.device), progress))
        end = time.perf_counter()
        metrics = {
            **{f"learner/{name}": value for name, value in learned.items()},
            "time/sampling_seconds": drawn - start,
            "time/learning_seconds": end - drawn,
            "time/steps_per_second": len(examples) / (end - start),
        }
        return Iteration(len(examples), metrics, batch)

    def validate(self) -> Validation:
        tasks = self.tasks.sample(self.options.validation_tasks, "validation", self.options.seed)
        scores = self.score(tasks, self.learner.stages)
        _, *stages = scores.mean(0).tolist()
        metrics = {f"validation/{self.measure}_after": stages[-1]}
        if len(stages) > 1:
            metrics[f"validation/{self.measure}_before"] = stages[0]
        last = scores[:, -1:].T.numpy()
        return Validation(last if self.measure == "accuracy" else -last, metrics)

    def default_count(self, split: Split) -> int:
        return 1000

    def probe(self) -> list[list[float]]:
        def sums() -> list[float]:
            with isolated(0, "probe"):
                examples = self.tasks.examples(self.tasks.sample(4))
            tensors = (examples.support_x, examples.support_y, examples.query_x, examples.query_y)
            return [tensor.double().abs().sum().item() for tensor in tensors]

        return [sums(), sums()]

    def evaluate(self, request: Request) -> tuple[dict[str, Any], dict[str, Any]]:
        scores = self.score(request.tasks, request.stages)
        chance, *stages = (self.figures(column) for column in scores.T)
        result = {
            **stages[-1],
            "curve": [{"gradient_steps": steps} | stage for steps, stage in enumerate(stages)],
            "classes": {},
            "random": chance,
        }
        details = {"per_task": {self.measure: scores[:, 1:].tolist()}}
        return result, details | self.fit(request.stages)

    def score(self, tasks: Sequence[Task], stages: int) -> Tensor:
        """[task, 1 + stage]. The first column is for a guess that ignores the data."""
        first = self.tasks.examples(tasks[:1])
        size = max(NUMBERS_PER_BATCH // (first.support_x.numel() + first.query_x.numel()), 1)
        parts = []
        for start in range(0, len(tasks), size):
            examples = self.tasks.examples(tasks[start : start + size])
            output = self.learner.predict(examples.to(self.learner.device), stages).cpu().double()
            output = torch.cat([torch.zeros_like(output[:, :1]), output], dim=1)
            y = examples.query_y.unsqueeze(1)
            parts.append(
                (losses(output, y) if self.measure == "mse" else _hits(output, y)).mean(-1)
            )
        # Fine-tuning that overflows gets a vast error, which still compares and can be stored.
        return torch.cat(parts).nan_to_num(OVERFLOWED).clamp(max=OVERFLOWED)

    def figures(self, scores: Tensor) -> dict[str, Any]:
        interval = mean_interval(scores.numpy())
        return {self.measure: scores.mean().item(), f"{self.measure}_ci": interval, "success": None}

    def fit(self, stages: int) -> dict[str, Any]:
        """For the report to draw."""
        if (examples := self.tasks.picture()) is None:
            return {}
        output = self.learner.predict(examples.to(self.learner.device), stages)
        points = {name: x.flatten().tolist() for name, x in vars(examples).items() if x is not None}
        return {"fit": points | {"stages": output[0, ..., 0].tolist()}}

    def headline(self, metrics: dict[str, float]) -> str:
        return f"loss {metrics.get('learner/loss', float('nan')):.4g}"


def _hits(logits: Tensor, label: Tensor) -> Tensor:
    """A tie earns its share, so that neither the labels' order nor luck decides it."""
    best = (logits == logits.amax(-1, keepdim=True)).double()
    chosen = best.take_along_dim(label.unsqueeze(-1), dim=-1).squeeze(-1)
    return chosen / best.sum(-1).clamp(min=1)
