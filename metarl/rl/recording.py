"""Whole trials as NumPy arrays, for analysis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metarl.core import spaces
from metarl.core.episodes import Episodes, State
from metarl.core.limits import require_memory
from metarl.core.problem import Problem, Task, TaskBatch
from metarl.core.spaces import Array
from metarl.sampling.sampler import Sampler

from .agent import Agent, in_stages


@dataclass(frozen=True, repr=False)
class Recording:
    """Observations and actions are as the environment has them: dicts of arrays, for a `Dict`."""

    tasks: list[Task]
    observations: Any  # [task, episode, time + 1, ...], with the one after the last step
    actions: Any  # [task, episode, time, ...]
    rewards: Array  # [task, episode, time]
    states: dict[str, Array]  # [task, episode, time, ...], from which each action was chosen
    mask: Array  # [task, episode, time]; false once the episode has ended
    stage: Array  # [episode]
    success: Array  # [task, episode]; NaN if the environment flags none
    metrics: dict[str, Array]  # [task, episode]

    def __len__(self) -> int:
        return len(self.tasks)

    def __repr__(self) -> str:
        tasks, episodes, steps = self.mask.shape
        return (
            f"Recording({tasks} tasks × {episodes} episodes × {steps} steps, {list(self.states)})"
        )


@torch.no_grad()
def record_trials(
    agent: Agent[Any], sampler: Sampler, tasks: TaskBatch, stages: int, deterministic: bool
) -> Recording:
    problem, count = agent.problem, agent.episodes_per_stage
    state_bytes = sum(4 * value.numel() for value in agent.initial_state(tasks[:1]).values())
    # Only a policy that plays one episode at a time can change its state at every step.
    state_steps = problem.horizon if count == 1 else 1
    episode_bytes = problem.horizon * problem.step_bytes + state_steps * state_bytes
    size = 3 * len(tasks) * stages * count * episode_bytes
    require_memory(size, f"recording {len(tasks):,} tasks", "count or stages")
    sampler.keeps_states, played, starts = True, [], []

    def play(state: State, stage: int) -> Episodes:
        starts.append({name: value.detach().cpu() for name, value in state.items()})
        last = stage == stages - 1
        played.append(sampler.collect(tasks, agent.policy, state, count, deterministic and last))
        return played[-1]

    play(in_stages(agent.initial_state(tasks), play, agent.adapt, range(stages - 1)), stages - 1)
    episodes = Episodes.join(played, dim=1)
    mask = episodes.mask.numpy()

    def for_whole_stages(name: str) -> Array:
        by_episode = torch.stack([start[name] for start in starts], 1).repeat_interleave(count, 1)
        return np.broadcast_to(by_episode.unsqueeze(2), (*mask.shape, *by_episode.shape[2:]))

    changing = _arrays(episodes.states)
    return Recording(
        tasks=list(tasks.tasks),
        observations=_observations(problem, episodes),
        actions=_actions(problem, episodes.action.numpy()),
        rewards=episodes.reward.numpy(),
        states={k: changing[k] if k in changing else for_whole_stages(k) for k in starts[0]},
        mask=mask,
        stage=np.arange(stages).repeat(count),
        success=episodes.success.numpy(),
        metrics=_arrays(episodes.metrics),
    )


def _arrays(tensors: dict[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def _observations(problem: Problem, episodes: Episodes) -> Any:
    pixels = None if episodes.pixels is None else episodes.pixels.numpy()
    return spaces.decode(problem.observation_space, episodes.observation.numpy(), pixels)


def _actions(problem: Problem, action: Array) -> Any:
    rows = np.arange(action[..., 0].size).reshape(action.shape[:-1])
    return spaces.row_of(problem.action_decoder()(action.reshape(rows.size, -1)), rows)
