"""The one evaluator: every agent meets each task in stages, and every stage is scored."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from metarl.core.episodes import Episodes, State
from metarl.core.problem import Problem, TaskBatch
from metarl.run import registry
from metarl.run.config import build_agent
from metarl.sampling.sampler import Sampler

from .agent import Agent, in_stages

# Tasks are evaluated in batches, so that memory does not grow with their number.
BYTES_PER_BATCH = 80_000_000
TASKS_PER_BATCH = 2000


@dataclass(frozen=True)
class Scores:
    """Means over each stage's episodes."""

    returns: Tensor  # [task, stage]; NaN if any episode diverged
    survivors_returns: Tensor  # [task, stage], of those that did not
    success: Tensor  # [task, stage]; NaN where tasks have no such flag
    reward_by_step: Tensor  # [stage, time], over tasks too; an episode that has ended earns 0
    metrics: dict[str, Tensor] = field(default_factory=dict)  # [task, stage]; NaN if not reported

    @property
    def by_name(self) -> dict[str, Tensor]:
        return {"return": self.returns, "success": self.success} | self.metrics


def random_agent(problem: Problem) -> Agent[Any]:
    agent = build_agent(registry.agent_class("random"), {}, problem, seed=0)
    assert isinstance(agent, Agent)
    return agent


@torch.no_grad()
def score_tasks(
    agent: Agent[Any], sampler: Sampler, tasks: TaskBatch, stages: int, deterministic: bool = False
) -> Scores:
    problem = sampler.problem
    state_size = sum(value.numel() for value in agent.initial_state(tasks[:1]).values())
    per_task = agent.episodes_per_stage * problem.horizon * problem.step_bytes + 16 * state_size
    batches = math.ceil(len(tasks) / min(max(BYTES_PER_BATCH // per_task, 1), TASKS_PER_BATCH))
    size = math.ceil(len(tasks) / batches)
    parts = [
        _score_batch(agent, sampler, tasks[start : start + size], stages, deterministic)
        for start in range(0, len(tasks), size)
    ]
    returns, survivors_returns, success, *own = torch.cat([scores for scores, _ in parts], dim=1)
    reward_by_step = torch.stack([rewards for _, rewards in parts]).sum(0) / len(tasks)
    # Some environments mention success only once it has come.
    success = success if success.isnan().all() else success.nan_to_num()
    metrics = dict(zip(problem.metrics, own, strict=True))
    return Scores(returns, survivors_returns, success, reward_by_step, metrics)


def _score_batch(
    agent: Agent[Any], sampler: Sampler, tasks: TaskBatch, stages: int, deterministic: bool
) -> tuple[Tensor, Tensor]:
    """[kind of score, task, stage] means, and [stage, time] rewards summed over the tasks."""
    scores, rewards = [], torch.zeros(stages, sampler.problem.horizon)

    def record(episodes: Episodes, stage: int) -> Episodes:
        scores.append(_means(episodes, len(tasks)))
        rewards[stage, : episodes.reward.shape[2]] = episodes.reward.mean((0, 1)) * len(tasks)
        return episodes

    def play(state: State, stage: int) -> Episodes:
        return record(sampler.collect(tasks, agent.policy, state, agent.episodes_per_stage), stage)

    state = in_stages(agent.initial_state(tasks), play, agent.adapt, range(stages - 1))
    record(_last_stage(agent, sampler, tasks, state, deterministic), stages - 1)
    return torch.stack(scores, dim=-1), rewards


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
    returns, success = episodes.returns.view(tasks, -1), episodes.success.view(tasks, -1).double()
    # An episode that never mentions success has failed, if another on its task does mention it.
    successes = success.nansum(1).where(~success.isnan().all(1), torch.nan)
    own = [values.view(tasks, -1).nanmean(1) for values in episodes.metrics.values()]
    return torch.stack([returns.mean(1), returns.nanmean(1), successes / success.shape[1], *own])
