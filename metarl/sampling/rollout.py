"""Playing whole episodes: the one place where a policy meets an environment."""

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from metarl.core import pulse, seeding
from metarl.core.episodes import Episodes, State
from metarl.core.policy import Policy
from metarl.core.problem import Problem, Task
from metarl.core.spaces import Array, Misfit
from metarl.tasks import BatchEnv, TaskDistribution

from .actors import Actor, actor_for
from .endings import Endings
from .observations import Observations, blank_where_broken
from .own_metrics import OwnMetrics
from .step_checks import checked


@dataclass(frozen=True)
class Job:
    """With a distribution and a policy, this decides the result, wherever it runs."""

    tasks: list[Task]
    state: State
    seed: int
    side_by_side: int  # episodes per task that start from the same state
    in_turn: int  # how often that is repeated, each time from the state that the last one left
    horizon: int
    deterministic: bool
    keeps_states: bool = False


def run_job(distribution: TaskDistribution, problem: Problem, policy: Policy, job: Job) -> Episodes:
    rows = [task for task in job.tasks for _ in range(job.side_by_side)]
    noise = None if job.deterministic else seeding.stream(job.seed, "policy")
    shape = (len(job.tasks), job.side_by_side)
    state, played = job.state, []
    problem = replace(problem, horizon=job.horizon)
    if job.keeps_states:
        actor = Actor(policy, problem, shape, noise)
    else:
        actor = actor_for(policy, problem, shape, noise, job.in_turn * (job.horizon - 1))
    with closing(distribution.make_env(rows, seeding.stream(job.seed, "environment"))) as env:
        try:
            for _ in range(job.in_turn):
                played.append(play(env, problem, actor, state, job.keeps_states))
                state = state | played[-1].memory
        except Misfit as misfit:
            misfit.add_note(f"in the task {rows[misfit.row or 0]!r}")
            raise
    return Episodes.join(played, dim=1)


def play(
    env: BatchEnv, problem: Problem, actor: Actor, initial_state: State, keeps_states: bool = False
) -> Episodes:
    """One episode in each row of `env`."""
    rows, horizon, tensor = actor.rows, problem.horizon, actor.tensor
    seen, metrics = Observations(problem, rows, horizon + 1), OwnMetrics(problem.metrics, rows)
    action = np.zeros((horizon, rows, problem.action_size), np.float32)
    reward = np.zeros((horizon, rows), np.float32)
    endings, decode = Endings(rows, horizon), problem.action_decoder()

    def record(time: int, observed: Any) -> Array | None:
        mask = env.action_mask() if problem.masked else None
        return seen.record(time, observed, mask, endings.active)

    broken_at_reset = record(0, env.reset())
    actor.state = last_state = initial_state
    states = []
    for time in range(horizon):
        active = endings.active
        seen.require_choices(time, active)
        pixels = None if seen.pixels is None else seen.pixels[:, time]
        action[time] = actor.act(seen.vector[time], pixels)
        if keeps_states:
            states.append(actor.state)
        step = checked(env.step(decode(action[time]), active), active)
        pulse.beat()
        reward[time] = step.reward
        if step.metrics:
            metrics.add(step.metrics, active)

        broken = record(time + 1, step.observation), blank_where_broken(reward[time])
        ended = endings.update(time, step, *broken, None if time else broken_at_reset)
        actor.observe(reward[time], ended)
        if ended is not None:  # those rows idle from now on, and that must leave no memory
            last_state = _only_where(active, actor.state, last_state)
            if not endings.active.any():
                break

    # The steps that lead up to a divergence are already wild, so its whole episode goes.
    diverged, length, success = endings.diverged, endings.length, endings.success
    state = _only_where(~diverged, last_state, initial_state)
    length[diverged] = 0
    success[diverged] *= 0
    longest = max(int(length.max()), 1)
    if length.min() < longest:
        padding = np.arange(longest)[:, None] >= length
        for array in (seen.vector[1:], action, reward):
            array[:longest][padding] = 0
    memory = {k: v.clone() for k, v in state.items() if v is not initial_state[k]}
    return Episodes(
        observation=tensor(seen.vector[: longest + 1].swapaxes(0, 1)).contiguous(),
        action=tensor(action[:longest].swapaxes(0, 1)).contiguous(),
        reward=tensor(reward[:longest].swapaxes(0, 1)).contiguous(),
        length=tensor(length),
        terminated=tensor(endings.terminated),
        success=tensor(success),
        memory=memory,
        metrics={name: tensor(values) for name, values in metrics.by_episode(diverged).items()},
        pixels=None if seen.pixels is None else tensor(seen.pixels[:, : longest + 1]).contiguous(),
        states={
            name: torch.stack([each[name] for each in states[:longest]], dim=1).unsqueeze(1)
            for name in (memory if keeps_states else ())
        },
    )


def _only_where(rows: Array, new: State, old: State) -> State:
    """The new state for `rows`, and the old for the rest, so that padding leaves no memory."""
    if new is old or rows.all():
        return new
    keep = torch.from_numpy(rows)
    return {
        key: value
        if value is old[key]
        else value.where(keep.view(-1, *[1] * (value.dim() - 1)), old[key])
        for key, value in new.items()
    }
