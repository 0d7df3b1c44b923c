"""`metarl.record`."""

from collections.abc import Mapping
from typing import Any

from metarl.core.errors import UsageError, exit_is_failure
from metarl.core.isolation import isolated
from metarl.core.options import Natural, Stages, convert
from metarl.core.problem import TaskBatch
from metarl.rl.agent import Agent
from metarl.rl.experiment import RlExperiment
from metarl.rl.recording import Recording, record_trials
from metarl.run import sizes
from metarl.run.config import TaskCount
from metarl.run.files import PathLike
from metarl.run.run_dir import RunDir, Which
from metarl.run.stored import other_tasks, stored_setup
from metarl.tasks import Split, TaskDistribution
from metarl.training.signals import stoppable


@exit_is_failure()
def record(
    run: PathLike,
    count: int = 20,
    *,
    tasks: str | TaskDistribution | None = None,
    task_options: Mapping[str, Any] | None = None,
    split: Split = "test",
    stages: int | None = None,
    seed: int = 0,
    checkpoint: Which | None = None,
    deterministic: bool = False,
    workers: int | None = None,
    device: str | None = None,
) -> Recording:
    """Play a trial on each of `count` tasks, and return every step with the agent's state."""
    count, seed = convert("count", count, TaskCount), convert("seed", seed, Natural)
    stages, split = convert("stages", stages, Stages | None), convert("split", split, Split)
    directory = RunDir.open(run)
    tasks = other_tasks(directory, tasks, task_options)
    setup = stored_setup(directory, tasks, workers=workers, device=device)
    if not isinstance(agent := setup.agent, Agent):
        raise UsageError(f"{agent.paradigm} has no episodes to record")
    directory.load(checkpoint).restore(agent)
    stages = stages or agent.stages
    sizes.limit_scoring(setup.tasks, count, stages, "count or stages")
    drawn = TaskBatch(
        setup.tasks.sample(count, split, seed), setup.tasks.features, setup.tasks.group
    )
    with stoppable(), RlExperiment.open(setup, None) as opened, isolated(seed, "evaluation"):
        opened.sampler.seed(seed, "evaluation")
        return record_trials(agent, opened.sampler, drawn, stages, deterministic)
