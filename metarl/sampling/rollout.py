"""Playing whole episodes: the one place where a policy meets an environment."""

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from metarl.core import pulse, seeding
from metarl.core.episodes import Episodes, State
from metarl.core.errors import UsageError
from metarl.core.policy import Policy
from metarl.core.problem import Problem, Task
from metarl.core.spaces import Array, Misfit
from metarl.tasks import BatchEnv, TaskDistribution

from .observations import Observations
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
    with closing(distribution.make_env(rows, seeding.stream(job.seed, "environment"))) as env:
        try:
            for _ in range(job.in_turn):
                played.append(play(env, problem, policy, state, shape, noise, job.keeps_states))
                state = state | played[-1].memory
        except Misfit as misfit:
            misfit.add_note(f"in the task {rows[misfit.row or 0]!r}")
            raise
    return Episodes.join(played, dim=1)


def play(
    env: BatchEnv,
    problem: Problem,
    policy: Policy,
    initial_state: State,
    shape: tuple[int, int],
    noise: Generator | None,
    keeps_states: bool = False,
) -> Episodes:
    """One episode in each row of `env`, whose rows are `shape`, [task, episode], flattened."""
    rows, horizon = shape[0] * shape[1], problem.horizon
    seen, metrics = Observations(problem, rows, horizon + 1), OwnMetrics(problem.metrics, rows)
    action = np.zeros((horizon, rows, problem.action_size), np.float32)
    reward = np.zeros((horizon, rows), np.float32)
    length = np.zeros(rows, np.int64)
    terminated, diverged = np.zeros(rows, bool), np.zeros(rows, bool)
    success = np.full(rows, np.nan, np.float32)

    active = np.ones(rows, bool)
    decode = problem.action_decoder()

    def tensor(array: Array) -> torch.Tensor:
        return torch.from_numpy(array.reshape(*shape, *array.shape[1:]))

    def record(time: int, observed: Any) -> Array:
        return seen.record(time, observed, env.action_mask() if problem.masked else None, active)

    def by_time(array: Array) -> tuple[torch.Tensor, ...]:
        """Live [task, episode, ...] views, which cost less to make all at once."""
        return torch.from_numpy(array.reshape(len(array), *shape, *array.shape[2:])).unbind()

    observation_at, reward_at = by_time(seen.vector), by_time(reward)
    inference = torch.inference_mode()

    diverged |= record(0, env.reset())
    state, states = initial_state, []
    for time in range(horizon):
        seen.require_choices(time, active)
        pixels = {} if seen.pixels is None else {"pixels": tensor(seen.pixels[:, time])}
        with inference:
            chosen, next_state = policy.act(observation_at[time], state, noise, **pixels)
        if keeps_states:
            states.append(next_state)
        if chosen.numel() != rows * problem.action_size:
            wanted = [*shape, problem.action_size]
            raise UsageError(f"the policy gave actions of shape {list(chosen.shape)}, not {wanted}")
        action[time] = chosen.numpy().reshape(rows, -1)
        step = checked(env.step(decode(action[time]), active), active)
        pulse.beat()
        reward[time] = step.reward
        length += active
        if step.metrics:
            metrics.add(step.metrics, active)

        broken = record(time + 1, step.observation) | ~np.isfinite(reward[time])
        if step.diverged is not None:
            broken |= step.diverged
        diverged |= active & broken
        ended = diverged | (time + 1 == horizon)
        if step.terminated is not None:
            terminated |= active & step.terminated
            ended |= terminated
        if step.truncated is not None:
            ended |= step.truncated
        if step.success is not None:
            success = np.fmax(success, active & step.success)
        if step.is_success is not None:
            success = np.fmax(success, active & ended & step.is_success)

        with inference:
            next_state = policy.observe(next_state, chosen, reward_at[time], tensor(ended))
            state = _only_where(active, next_state, state)
        if np.count_nonzero(ended):
            active = active & ~ended
            if not active.any():
                break

    # The steps that lead up to a divergence are already wild, so its whole episode goes.
    state = _only_where(~diverged, state, initial_state)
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
        terminated=tensor(terminated),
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
    if new is old or np.count_nonzero(rows) == len(rows):  # a fifth of the cost of all()
        return new
    keep = torch.from_numpy(rows)
    return {
        key: value
        if value is old[key]
        else value.where(keep.view(-1, *[1] * (value.dim() - 1)), old[key])
        for key, value in new.items()
    }
