"""Cuts a batch of episodes into jobs, and puts the results together."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from numpy.random import Generator
from torch import Tensor

from . import seeding, transport
from .agent import Policy
from .episodes import Episodes, State
from .errors import RunError
from .hardware import even_cuts
from .pools import Pool
from .problem import Problem, TaskBatch
from .rollout import Job
from .tasks import Split, TaskDistribution


@dataclass
class Tally:
    """What has been collected since the sampler was last seeded."""

    steps: int = 0
    seconds: float = 0.0
    diverged: int = 0
    stages: list[tuple[float, float]] = field(default_factory=list)  # mean return and success
    class_success: dict[str, float] = field(default_factory=dict)  # in the last stage


class Sampler:
    """Collects episodes. `jobs`, never the pool, decides how the work is cut, and so its bits."""

    rng: Generator  # for the agent too: it is seeded anew for each training step
    horizon: int  # the problem's, unless this training step cuts its episodes short
    tally: Tally

    def __init__(self, distribution: TaskDistribution, pool: Pool | None = None, jobs: int = 1):
        self.distribution = distribution
        self.problem = Problem.of(distribution)
        self.pool = pool or Pool()
        self.jobs = jobs
        self._pickled = transport.dumps((distribution, self.problem))
        self.seed(0)

    def seed(self, seed: int, *purpose: int | str) -> None:
        self.rng = seeding.stream(seed, *purpose)
        self.horizon = self.problem.horizon
        self.tally = Tally()

    def draw_tasks(self, count: int, split: Split = "train") -> TaskBatch:
        return TaskBatch.sample(self.distribution, count, split, seeding.draw_seed(self.rng))

    def collect(
        self,
        tasks: TaskBatch,
        policy: Policy,
        state: State,
        episodes: int = 1,
        deterministic: bool = False,
    ) -> Episodes:
        """One stage: `episodes` on each task, all starting from that task's state."""
        return self._run(tasks, policy, state, episodes, 1, deterministic)

    def collect_trial(
        self, tasks: TaskBatch, policy: Policy, state: State, episodes: int
    ) -> Episodes:
        """`episodes` in turn on each task, each starting from the memory that the last left."""
        return self._run(tasks, policy, state, 1, episodes, False)

    def _run(
        self,
        tasks: TaskBatch,
        policy: Policy,
        state: State,
        side_by_side: int,
        in_turn: int,
        deterministic: bool,
    ) -> Episodes:
        start = time.perf_counter()
        state = {key: value.detach().cpu() for key, value in state.items()}
        task_cuts = even_cuts(len(tasks), self.jobs)
        episode_cuts = even_cuts(side_by_side, self.jobs // len(task_cuts))
        jobs = [
            Job(
                tasks=list(tasks.tasks[task_cut]),
                state={key: value[task_cut] for key, value in state.items()},
                seed=seeding.draw_seed(self.rng),
                side_by_side=episode_cut.stop - episode_cut.start,
                in_turn=in_turn,
                horizon=self.horizon,
                deterministic=deterministic,
            )
            for task_cut in task_cuts
            for episode_cut in episode_cuts
        ]
        pickled = transport.dumps(policy)
        parts = iter(self.pool.run([(self._pickled, pickled, transport.dumps(j)) for j in jobs]))
        by_task = [Episodes.join([next(parts) for _ in episode_cuts], dim=1) for _ in task_cuts]
        episodes = Episodes.join(by_task, dim=0)
        self._count(episodes, tasks, in_turn)
        self.tally.seconds += time.perf_counter() - start
        return episodes

    def _count(self, episodes: Episodes, tasks: TaskBatch, stages: int) -> None:
        if episodes.diverged.all():
            raise RunError(
                "every episode of a batch diverged, or gave an observation or reward that is not "
                "finite; `metarl check` tests an environment for this"
            )
        self.tally.steps += int(episodes.length.sum())
        self.tally.diverged += int(episodes.diverged.sum())
        scores = torch.stack([episodes.returns, episodes.success])  # [score, task, episode]
        for stage in scores.chunk(stages, dim=2):
            mean_return, success = stage.nanmean((1, 2)).tolist()
            self.tally.stages.append((mean_return, success))
        if len(self.problem.groups) > 1:
            last_success = episodes.success.chunk(stages, dim=1)[-1].nanmean(1)  # [task]
            self.tally.class_success = class_means(last_success, tasks.groups)


def class_means(values: Tensor, classes: Sequence[str]) -> dict[str, float]:
    """The mean of [task] values within each class, where it has one."""
    means = {
        name: values[[found == name for found in classes]].nanmean().item()
        for name in dict.fromkeys(classes)
    }
    return {name: mean for name, mean in means.items() if not math.isnan(mean)}
