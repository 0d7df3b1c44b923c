"""Cuts a batch of episodes into jobs, and puts the results together."""

import copy
import time
from contextlib import nullcontext
from dataclasses import dataclass, field

from numpy.random import Generator
from torch import Tensor

from metarl.core import seeding
from metarl.core.episodes import Episodes, State
from metarl.core.errors import RunError
from metarl.core.hardware import even_cuts
from metarl.core.policy import Policy
from metarl.core.problem import Problem, TaskBatch
from metarl.tasks import Split, TaskDistribution, problem_of

from .pools import Pool, Results
from .rollout import Job
from .serving import World
from .watchdog import Watchdog


@dataclass
class Tally:
    """What has been collected since the sampler was last seeded."""

    steps: int = 0
    seconds: float = 0.0
    diverged: int = 0
    # Each stage's tasks, and their [task, episode] returns, successes and own metrics.
    stages: list[tuple[TaskBatch, dict[str, Tensor]]] = field(default_factory=list)


@dataclass(frozen=True)
class Pending:
    """Episodes that the workers may still be playing."""

    tasks: TaskBatch
    results: Results
    jobs_per_task: int
    in_turn: int
    horizon: int
    most_steps: int


class Sampler:
    """Collects episodes. Results depend on `jobs`, which cuts the work, and never on the pool."""

    rng: Generator  # for the agent too: it is seeded anew for each training step
    horizon: int  # the problem's, unless this training step cuts its episodes short
    tally: Tally
    keeps_states = False  # whether episodes come with the state at each of their steps
    ahead: Pending | None = None  # the next training step's batch, if that has been started
    steps_left = 0.0  # of a run's budget; a batch is started ahead only if it will be needed

    def __init__(
        self,
        distribution: TaskDistribution,
        pool: Pool | None = None,
        jobs: int = 1,
        problem: Problem | None = None,
        watchdog: Watchdog | None = None,
    ) -> None:
        """`problem` is the agent's, whose spaces say how observations are laid out for it."""
        self.distribution = distribution
        self.problem = problem or problem_of(distribution)
        self.pool, self.jobs = pool or Pool(), jobs
        self._waiting = watchdog.waiting if watchdog else nullcontext
        self._world = self.pool.prepare(World(distribution, self.problem))
        self.seed(0)

    def seed(self, seed: int, *purpose: int | str) -> None:
        self._seed, self._purpose = seed, purpose
        self.rng = seeding.stream(seed, *purpose)
        self.horizon = self.problem.horizon
        self.tally = Tally()

    def for_lagged_batch(self, steps_ahead: int, horizon: int) -> "Sampler":
        """A copy whose draws for a training step are the same, whichever step makes them."""
        purpose = [part + steps_ahead if isinstance(part, int) else part for part in self._purpose]
        other = copy.copy(self)
        other.seed(self._seed, "lagged", *purpose)
        other.horizon = horizon
        return other

    def draw_tasks(self, count: int, split: Split = "train", seed: int | None = None) -> TaskBatch:
        distribution = self.distribution
        tasks = distribution.sample(
            count, split, seeding.draw_seed(self.rng) if seed is None else seed
        )
        return TaskBatch(tasks, distribution.features, distribution.group)

    def collect(
        self,
        tasks: TaskBatch,
        policy: Policy,
        state: State,
        episodes: int = 1,
        deterministic: bool = False,
    ) -> Episodes:
        """One stage: `episodes` on each task, all starting from that task's state."""
        return self.finish(self._start(tasks, policy, state, episodes, 1, deterministic))

    def collect_trial(
        self, tasks: TaskBatch, policy: Policy, state: State, episodes: int
    ) -> Episodes:
        """`episodes` in turn on each task, each starting from the memory that the last left."""
        return self.finish(self.start_trial(tasks, policy, state, episodes))

    def start_trial(self, tasks: TaskBatch, policy: Policy, state: State, episodes: int) -> Pending:
        return self._start(tasks, policy, state, 1, episodes, False)

    def finish(self, pending: Pending) -> Episodes:
        start, size = time.perf_counter(), pending.jobs_per_task
        with self._waiting():
            parts = pending.results()
        by_task = [Episodes.join(parts[i : i + size], dim=1) for i in range(0, len(parts), size)]
        episodes = Episodes.join(by_task, dim=0)
        self._count(episodes, pending.tasks, pending.in_turn)
        self.tally.seconds += time.perf_counter() - start
        return episodes

    def run_jobs(self, policy: Policy, jobs: list[Job]) -> list[Episodes]:
        with self._waiting():
            return self.pool.start(self._world, policy, jobs)()

    def _start(
        self,
        tasks: TaskBatch,
        policy: Policy,
        state: State,
        side_by_side: int,
        in_turn: int,
        deterministic: bool,
    ) -> Pending:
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
                keeps_states=self.keeps_states,
            )
            for task_cut in task_cuts
            for episode_cut in episode_cuts
        ]
        results = self.pool.start(self._world, policy, jobs)
        self.tally.seconds += time.perf_counter() - start
        steps = len(tasks) * side_by_side * in_turn * self.horizon
        return Pending(tasks, results, len(episode_cuts), in_turn, self.horizon, steps)

    def _count(self, episodes: Episodes, tasks: TaskBatch, stages: int) -> None:
        if episodes.diverged.all():
            raise RunError(
                "every episode of a batch diverged, or gave an observation or reward that is not "
                "finite; `metarl check` tests an environment for this"
            )
        self.tally.steps += int(episodes.length.sum())
        self.tally.diverged += int(episodes.diverged.sum())
        scores = {"return": episodes.returns, "success": episodes.success.double()}
        scores |= episodes.metrics
        for stage in zip(*(score.chunk(stages, dim=1) for score in scores.values()), strict=True):
            self.tally.stages.append((tasks, dict(zip(scores, stage, strict=True))))
