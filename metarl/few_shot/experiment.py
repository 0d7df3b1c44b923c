"""Few-shot supervised learning, in the terms of the commands. Its steps are tasks."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from .. import seeding
from ..config import RunOptions, Setup
from ..errors import UsageError
from ..experiment import Experiment, Request, as_floats
from ..launch import on_device
from ..summary import mean_interval
from ..tasks import Task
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
    def open(cls, setup: Setup, ray: str | None, training: bool = False) -> Iterator[Self]:
        assert isinstance(setup.agent, FewShotLearner) and isinstance(setup.tasks, FewShotTasks)
        if ray is not None or setup.run.jobs > 1:
            raise UsageError("jobs and ray share out rollouts, and few-shot tasks have none")
        if setup.run.first_horizon:
            raise UsageError("first_horizon cuts episodes short, and few-shot tasks have none")
        if training:
            setup.tasks.prepare()
        with on_device(setup):
            yield cls(setup.agent, setup.tasks, setup.run)

    @staticmethod
    def for_use(learner: Any, seed: int) -> TrainedLearner:
        return TrainedLearner(learner)

    def train_step(self, iteration: int, progress: float) -> tuple[int, dict[str, float]]:
        start, learner, tasks = time.perf_counter(), self.learner, self.training_tasks
        rng = seeding.stream(self.options.seed, "train", iteration, tasks.seed)
        examples = tasks.examples(tasks.draw_batch(learner.tasks_per_batch, "train", rng))
        drawn = time.perf_counter()
        with seeding.seeded_torch(self.options.seed, "learner", iteration):
            learned = as_floats(learner.train_step(examples.to(learner.device), progress))
        end = time.perf_counter()
        return len(examples), {
            **{f"learner/{name}": value for name, value in learned.items()},
            "time/sampling_seconds": drawn - start,
            "time/learning_seconds": end - drawn,
            "time/steps_per_second": len(examples) / (end - start),
        }

    def validate(self) -> tuple[list[float], dict[str, float]]:
        tasks = self.tasks.sample(self.options.validation_tasks, "validation", self.options.seed)
        _, *stages = self.score(tasks, self.learner.stages).mean(0).tolist()
        metrics = {f"validation/{self.measure}_after": stages[-1]}
        if len(stages) > 1:
            metrics[f"validation/{self.measure}_before"] = stages[0]
        return [stages[-1] if self.measure == "accuracy" else -stages[-1]], metrics

    def evaluate(self, request: Request) -> tuple[dict[str, Any], dict[str, Any]]:
        tasks = self.tasks.sample(request.count or 1000, request.split, request.seed)
        scores = self.score(tasks, request.stages)
        chance, *stages = (self.figures(column) for column in scores.T)
        # A folder of classes may have changed since the run was trained.
        seen = {name for task in tasks for name in task.get("classes", ())}
        result = {
            "held_out": request.split != "train" and seen.isdisjoint(request.trained_on.groups),
            "tasks": len(tasks),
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
