"""`metarl check`: finds the usual mistakes in a task distribution."""

import copy
import pickle
import traceback
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space, iterate

from . import registry, seeding, spaces, transport
from .errors import UsageError
from .problem import Problem
from .spaces import Array
from .tasks import Task, TaskDistribution

TASKS = 8
ROWS = 4  # episodes on each task, for an effect that random actions seldom reveal
MAX_STEPS = 10_000  # an episode that outlasts this is taken never to end


@dataclass
class Trace:
    """Episodes of seeded random actions on one task."""

    numbers: list[Array] = field(default_factory=list)  # every observation and reward
    faults: dict[str, str] = field(default_factory=dict)  # one example of each kind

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
    except UsageError as error:
        return [str(error)]
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        notes = "".join(f", {note}" for note in getattr(error, "__notes__", []))
        return [f"{error!r} at {where.filename}:{where.lineno}{notes}"]


def _problems(distribution: TaskDistribution) -> Iterator[str]:
    problem = Problem.of(distribution)
    tasks = distribution.sample(TASKS)
    if repr(tasks) != repr(distribution.sample(TASKS)):
        yield "unseeded randomness: one seed drew different tasks; use only the rng that is given"
    try:
        pickle.loads(transport.dumps((distribution, tasks)))
    except Exception as error:
        yield f"it cannot be sent to workers ({error}); build simulators inside the environment"

    traces = [_trace(distribution, problem, task) for task in tasks]
    yield from {kind: text for trace in traces for kind, text in trace.faults.items()}.values()
    if not traces[0].same_as(_trace(distribution, problem, tasks[0])):
        yield (
            "unseeded randomness, or state left by another task: the same task, seed and actions "
            "gave different episodes; use only the environment's own generator"
        )
    elif all(trace.same_as(traces[0]) for trace in traces):
        yield (
            f"tasks change nothing: {TASKS} of them gave the same observations and rewards under "
            "random actions (harmless only if rewards are too sparse for those to find)"
        )


def _trace(distribution: TaskDistribution, problem: Problem, task: Task) -> Trace:
    trace, active = Trace(), np.ones(ROWS, bool)
    rng, decode = seeding.stream(0, "actions"), spaces.action_decoder(problem.action_space)
    space, batched = problem.observation_space, batch_space(problem.observation_space, ROWS)

    def look_at(observations: Any) -> None:
        for row, observation in enumerate(iterate(batched, observations)):
            if active[row] and not _inside(space, observation):
                shown = " ".join(repr(observation).split())
                trace.faults["space"] = f"an observation is outside the space {space}: {shown}"
        trace.numbers.append(spaces.encode(space, observations)[active])

    rows = [copy.deepcopy(task)] * ROWS
    with closing(distribution.make_env(rows, seeding.stream(0, "environment"))) as env:
        look_at(env.reset())
        for _ in range(min(problem.horizon, MAX_STEPS)):
            step = env.step(decode(rng.uniform(-1, 1, (ROWS, problem.action_size))), active)
            if np.shape(step.reward) != (ROWS,):
                raise UsageError(f"{ROWS} rows gave rewards of shape {np.shape(step.reward)}")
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
    if repr(rows[0]) != repr(task):
        trace.faults["changed"] = f"the environment changed its task from {task!r} to {rows[0]!r}"
    return trace


def _inside(space: Space[Any], value: Any) -> bool:
    """As `space.contains`, but any precision will do, and infinity will not."""
    if isinstance(space, Box):
        with np.errstate(all="ignore"):
            return bool(np.isfinite(value).all() and space.contains(np.asarray(value, space.dtype)))
    return bool(space.contains(value))
