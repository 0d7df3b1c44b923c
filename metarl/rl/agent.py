"""The contract for agents.

An agent meets a task in stages: it acts for some episodes, then adapts. What adapts is a per-task
state: fast weights for MAML, memory for RL², nothing for a multi-task policy.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from metarl.core.episodes import Episodes, State
from metarl.core.learner import Learner, Metrics
from metarl.core.policy import Policy
from metarl.core.problem import TaskBatch
from metarl.sampling.sampler import Sampler
from metarl.tasks import TaskDistribution


class Agent[ConfigT](Learner[ConfigT]):
    """A policy, a way to adapt it and a way to train it."""

    paradigm = TaskDistribution.paradigm

    policy: Policy
    episodes_per_stage: int = 1
    holds_state: bool = False  # stages past the trained ones all start as the last of those did

    def initial_state(self, tasks: TaskBatch) -> State:
        return {}

    def adapt(self, state: State, episodes: Episodes, stage: int) -> State:
        """The state for the stage after `stage`. It must not change the agent itself."""
        return state if self.holds_after(stage) else state | episodes.memory

    def holds_after(self, stage: int) -> bool:
        return self.holds_state and stage + 1 >= self.stages

    def expected_rewards(self, state: State, observation: Tensor) -> Tensor | None:
        """If it holds a belief: what one task's `state` expects on coming to each observation."""
        return None

    def scoring_cost(self, tasks: TaskDistribution) -> float:
        last = tasks.scored_episodes or self.episodes_per_stage
        steps = ((self.stages - 1) * self.episodes_per_stage + last) * self.problem.horizon
        return steps * (0.25 if tasks.cheap else 0.8)  # playing's share of training

    def measure_scales(self, sampler: Sampler) -> None:
        """Collect a batch only to fit normalisers. If it does, that is a run's first iteration."""

    @abstractmethod
    def train_step(self, sampler: Sampler, progress: float) -> Metrics:
        """Collect a batch and learn from it. `progress` runs from 0 to 1 over the budget."""


def in_stages[Experience](
    state: State,
    play: Callable[[State, int], Experience],
    adapt: Callable[[State, Experience, int], State],
    stages: Iterable[int],
) -> State:
    """Act, then adapt, once for each stage. Training, scoring and filming all go through this."""
    for stage in stages:
        experience = play(state, stage)
        with torch.enable_grad():
            state = adapt(state, experience, stage)
        state = {name: value.detach() for name, value in state.items()}
    return state
