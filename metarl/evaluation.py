"""The one evaluator: every agent meets each task in stages, and every stage is scored."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from . import registry
from .agent import Agent
from .config import build_agent
from .episodes import Episodes, State
from .problem import Problem, TaskBatch
from .sampler import Sampler

# Tasks are evaluated in batches, so that memory does not grow with their number.
NUMBERS_PER_BATCH = 20_000_000
TASKS_PER_BATCH = 2000


@dataclass(frozen=True)
class Scores:
    returns: Tensor  # [task, stage], the mean over episodes; NaN if all of them diverged
    success: Tensor  # [task, stage]; NaN where tasks have no such flag


def random_agent(problem: Problem) -> Agent[Any]:
    agent = build_agent(registry.agent_class("random"), {}, problem, seed=0)
    assert isinstance(agent, Agent)
    return agent


@torch.no_grad()
def score_tasks(
    agent: Agent[Any], sampler: Sampler, tasks: TaskBatch, stages: int, deterministic: bool = False
) -> Scores:
    problem = sampler.problem
    step_size = problem.observation_size + problem.action_size
    state_size = sum(value.numel() for value in agent.initial_state(tasks[:1]).values())
    per_task = agent.episodes_per_stage * problem.horizon * step_size + 4 * state_size
    batches = math.ceil(len(tasks) / min(max(NUMBERS_PER_BATCH // per_task, 1), TASKS_PER_BATCH))
    size = math.ceil(len(tasks) / batches)
    parts = [
        _score_batch(agent, sampler, tasks[start : start + size], stages, deterministic)
        for start in range(0, len(tasks), size)
    ]
    returns, success = torch.cat(parts, dim=1)
    # Some environments mention success only once it has come.
    return Scores(returns, success if success.isnan().all() else success.nan_to_num())


def _score_batch(
    agent: Agent[Any], sampler: Sampler, tasks: TaskBatch, stages: int, deterministic: bool
) -> Tensor:  # [return or success, task, stage]
    state, scores = agent.initial_state(tasks), []
    for stage in range(stages - 1):
        episodes = sampler.collect(tasks, agent.policy, state, agent.episodes_per_stage)
        scores.append(_means(episodes, len(tasks)))
        with torch.enable_grad():
            state = agent.adapt(state, episodes, stage)
        state = {name: value.detach() for name, value in state.items()}
    scores.append(_means(_last_stage(agent, sampler, tasks, state, deterministic), len(tasks)))
    return torch.stack(scores, dim=-1)


def _last_stage(
    agent: Agent[Any], sampler: Sampler, tasks: TaskBatch, state: State, deterministic: bool
) -> Episodes:
    repeats = sampler.distribution.scored_episodes
    if repeats is None:
        return sampler.collect(tasks, agent.policy, state, agent.episodes_per_stage, deterministic)
    # Each scored episode starts from the adapted state, and none learns from another.
    copies = replace(tasks, tasks=[task for task in tasks.tasks for _ in range(repeats)])
    state = {name: value.repeat_interleave(repeats, dim=0) for name, value in state.items()}
    return sampler.collect(copies, agent.policy, state, 1, deterministic)


def _means(episodes: Episodes, tasks: int) -> Tensor:
    return torch.stack([episodes.returns, episodes.success]).view(2, tasks, -1).nanmean(-1)
