"""The contract for agents.

An agent meets a task in stages: it acts for some episodes, then adapts. What adapts is a per-task
state: fast weights for MAML, memory for RL², nothing for a multi-task policy.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import torch
from numpy.random import Generator
from torch import Tensor, nn

from .episodes import Episodes, State
from .problem import Problem, TaskBatch
from .tasks import TaskDistribution

if TYPE_CHECKING:
    from .sampler import Sampler

Metrics = Mapping[str, Tensor | float]
ConfigT = TypeVar("ConfigT")


class Policy(nn.Module, ABC):
    """The part of an agent that is copied to the workers.

    A policy whose state changes as it acts plays one episode per task at a time.
    """

    @abstractmethod
    def act(self, observation: Tensor, state: State, rng: Generator | None) -> tuple[Tensor, State]:
        """From [task, episode, observation] to [task, episode, action], and the new state.

        Without `rng`, act without noise. Return changed entries of the state as new tensors.
        """

    def observe(self, state: State, action: Tensor, reward: Tensor, ended: Tensor) -> State:
        """The state after seeing the [task, episode] outcome of `action`."""
        return state


@dataclass(frozen=True)
class NoOptions:
    pass


class Learner(nn.Module, ABC, Generic[ConfigT]):
    """What a run trains, in any paradigm.

    Checkpoints hold its parameters, its buffers, and any optimiser that is an attribute.
    """

    Config: ClassVar[type[Any]] = NoOptions  # a dataclass, whose fields are `--agent.OPTION`s
    paradigm: ClassVar[str]
    trainable: ClassVar[bool] = True

    stages: int = 1

    def __init__(self, config: ConfigT, problem: Problem) -> None:
        """Raise `UsageError` here for a problem that it cannot take."""
        super().__init__()
        self.config = config
        self.problem = problem

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        """Options whose sound value depends on the spaces or the horizon."""
        return {}

    def batch_shape(self) -> dict[str, int]:
        """The options whose product is the number of episodes in one `train_step`."""
        return {}

    @property
    def device(self) -> torch.device:
        return next((parameter.device for parameter in self.parameters()), torch.device("cpu"))


class Agent(Learner[ConfigT]):
    """A policy, a way to adapt it and a way to train it."""

    paradigm = TaskDistribution.paradigm

    policy: Policy
    episodes_per_stage: int = 1

    def initial_state(self, tasks: TaskBatch) -> State:
        return {}

    def adapt(self, state: State, episodes: Episodes, stage: int) -> State:
        """The state for the stage after `stage`. It must not change the agent itself."""
        return state | episodes.memory

    @abstractmethod
    def train_step(self, sampler: "Sampler", progress: float) -> Metrics:
        """Collect a batch and learn from it. `progress` runs from 0 to 1 over the budget."""
