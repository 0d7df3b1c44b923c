"""`metarl check`: finds the usual mistakes in a task distribution."""

import copy
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple

from metarl.core import seeding, spaces
from metarl.core.errors import RunError, Terminated, UsageError, located
from metarl.core.isolation import isolated
from metarl.core.problem import Problem
from metarl.core.spaces import Array
from metarl.rl.probe import probe
from metarl.run import registry
from metarl.sampling.pools import WorkerPool
from metarl.sampling.sampler import Sampler
from metarl.sampling.step_checks import checked
from metarl.tasks import Task, TaskDistribution, problem_of
from metarl.tasks.digests import task_digests

TASKS = 8
ROWS = 4  # episodes on each task, for an effect that random actions seldom reveal
MAX_STEPS = 10_000  # an episode that outlasts this is taken never to end


@dataclass
class Trace:
    """Episodes of seeded random actions on one task."""

    numbers: list[Array] = field(default_factory=list)  # every observation and reward
    faults: dict[str, str] = field(default_factory=dict)  # one example of each kind
    reported: set[str] = field(default_factory=set)  # the user's own metrics that it met

    def same_as(self, other: "Trace") -> bool:
        return len(self.numbers) == len(other.numbers) and all(
            np.array_equal(ours, theirs, equal_nan=True)
            for ours, theirs in zip(self.numbers, other.numbers, strict=True)
        )


def check(tasks: str | TaskDistribution) -> list[str]:
    """The problems found, one line each."""
    distribution = registry.make_tasks(tasks) if isinstance(tasks, str) else tasks
    try:
        return list(_problems(distribution))
    except Terminated:
        raise
    except (Exception, SystemExit) as error:
        message = str(error) if isinstance(error, UsageError | RunError) else located(error)
        return [", ".join([message, *getattr(error, "__notes__", [])])]


def _problems(distribution: TaskDistribution) -> Iterator[str]:
    problem, tasks = problem_of(distribution), distribution.sample(TASKS)

    def draw(global_seed: int) -> list[int]:
        with isolated(global_seed):
            return list(task_digests(distribution.draw_batch(TASKS, "train", seeding.stream(0))))

    def trace(task: Task, global_seed: int = 0) -> Trace:
        with isolated(global_seed):
            return _trace(distribution, problem, task)

    if draw(0) != draw(1):
        yield "unseeded randomness: one seed drew different tasks; use only the rng that is given"
    traces = list(map(trace, tasks))
    yield from {kind: text for trace in traces for kind, text in trace.faults.items()}.values()
    for name in problem.metrics:
        if not any(name in trace.reported for trace in traces):
            yield f"no step under random actions reported the metric {name!r}"
    if not traces[0].same_as(trace(tasks[0], global_seed=1)):
        yield (
            "unseeded randomness, or state left by another task: the same task, seed and actions "
            "gave different episodes; use only the environment's own generator"
        )
        return
    if all(trace.same_as(traces[0]) for trace in traces):
        yield (
            f"tasks change nothing: {TASKS} of them gave the same observations and rewards under "
            "random actions (harmless only if rewards are too sparse for those to find)"
        )
    with closing(WorkerPool(1)) as pool:
        if probe(Sampler(distribution, pool)) != probe(Sampler(distribution)):
            yield (
                "a worker gave other episodes than this process: the environment depends on "
                "something that only this process has, such as a change to an installed library"
            )


def _trace(distribution: TaskDistribution, problem: Problem, task: Task) -> Trace:
    trace, active = Trace(), np.ones(ROWS, bool)
    rng, decode = seeding.stream(0, "actions"), problem.action_decoder()
    space = problem.observation_space

    def look_at(observations: Any) -> None:
        trace.numbers.append(spaces.encode(space, observations, active)[active])
        for fault in _outside(space, observations, active):
            trace.faults["space"] = fault

    rows = [copy.deepcopy(task)] * ROWS
    with closing(distribution.make_env(rows, seeding.stream(0, "environment"))) as env:
        look_at(env.reset())
        for _ in range(min(problem.horizon, MAX_STEPS)):
            action = rng.uniform(-1, 1, (ROWS, problem.action_size))
            if problem.masked:
                action = np.where(np.asarray(env.action_mask()), action, -2)
            step = checked(env.step(decode(action), active), active)
            for name, values in (step.metrics or {}).items():
                if not np.isnan(values).all():
                    trace.reported.add(name)
            look_at(step.observation)
            trace.numbers.append(np.asarray(step.reward)[active])
            if not np.isfinite(trace.numbers[-1]).all():
                trace.faults["reward"] = f"a reward is NaN or infinite, in the task {task!r}"
            if step.diverged is not None and step.diverged[active].any():
                trace.faults["diverged"] = f"the simulation diverged, in the task {task!r}"
            for flags in (step.terminated, step.truncated, step.diverged):
                active = active if flags is None else active & ~flags
            if not active.any():
                break
    if active.any() and problem.horizon > MAX_STEPS:
        trace.faults["endless"] = (
            f"an episode never ended in {MAX_STEPS:,} steps; lower the horizon"
        )
    if task_digests(rows[:1]) != task_digests([task]):
        trace.faults["changed"] = f"the environment changed its task from {task!r} to {rows[0]!r}"
    return trace


def _outside(
    space: Space[Any], batch: Any, active: Array, name: str = "observation"
) -> Iterator[str]:
    """Training refuses a wrong shape or discrete value, but not a number beyond a box's bounds."""
    if isinstance(space, Dict | Tuple):
        for key, part in spaces.parts_of(space):
            yield from _outside(part, batch[key], active, f"{name}[{key!r}]")
    elif isinstance(space, Box):
        for value in np.reshape(batch, (len(active), *space.shape))[active]:
            with np.errstate(all="ignore"):  # any precision will do, and infinity will not
                inside = np.isfinite(value).all() and space.contains(np.asarray(value, space.dtype))
            if not inside:
                yield f"{name} is outside the space {space}: {' '.join(repr(value).split())}"
