"""`metarl video`: one held-out task before and after adaptation, side by side."""

from pathlib import Path

from metarl.core.errors import UsageError, exit_is_failure, unknown
from metarl.core.isolation import isolated
from metarl.core.options import Natural, Stages, convert
from metarl.core.problem import TaskBatch
from metarl.reporting.filming import film, side_by_side
from metarl.rl.agent import Agent, in_stages
from metarl.rl.evaluation import random_agent
from metarl.run.files import PathLike, write_atomically
from metarl.run.run_dir import RunDir, Which
from metarl.run.stored import stored_setup
from metarl.sampling.sampler import Sampler
from metarl.tasks import Split, TaskDistribution


@exit_is_failure()
def video(
    run: PathLike,
    out: PathLike | None = None,
    *,
    tasks: TaskDistribution | None = None,
    split: Split = "test",
    group: str | None = None,
    stages: int | None = None,
    seed: int = 0,
    checkpoint: Which | None = None,
) -> Path:
    """An agent that adapts within its only episode is shown beside the random policy."""
    directory = RunDir.open(run)
    path = directory.path / "video.mp4" if out is None else Path(out)
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UsageError(f"out cannot be {str(path)!r}: name an .mp4 or a .gif file")
    seed, setup = convert("seed", seed, Natural), stored_setup(directory, tasks)
    agent, sampler = setup.agent, Sampler(setup.tasks, problem=setup.agent.problem)
    if not isinstance(agent, Agent):
        raise UsageError(f"{agent.paradigm} has no episodes to film")
    directory.load(checkpoint).restore(agent)
    stages = convert("stages", stages, Stages | None) or agent.stages
    sampler.seed(seed, "video")
    task = _draw_task(sampler, split, group)

    with isolated(seed, "video"):
        start = agent.initial_state(task)
        adapted = in_stages(
            start,
            lambda state, _: sampler.collect(task, agent.policy, state, agent.episodes_per_stage),
            agent.adapt,
            range(stages - 1),
        )
        if seen := (stages - 1) * agent.episodes_per_stage:
            # An agent with memory is already adapting in its first episode.
            casts = [("first episode", agent, start), (f"episode {seen + 1}", agent, adapted)]
        else:
            chance = random_agent(agent.problem)
            casts = [("random policy", chance, {}), (setup.agent_name, agent, start)]
        takes = [film(*cast, setup.tasks, task, seed) for cast in casts]
    write_atomically(path, side_by_side(takes, path.suffix.lower()))
    return path


def _draw_task(sampler: Sampler, split: Split, group: str | None) -> TaskBatch:
    if group is None:
        return sampler.draw_tasks(1, split)
    tasks = sampler.draw_tasks(256, split)
    if group not in tasks.groups:
        raise unknown(f"{split} class", group, sorted(set(tasks.groups) - {""}))
    index = tasks.groups.index(group)
    return tasks[index : index + 1]
