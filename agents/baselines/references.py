"""Agents that need no training, to judge the others by."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metarl.core.episodes import State
from metarl.core.errors import UsageError
from metarl.core.learner import Metrics, NoOptions
from metarl.core.options import NonNegative, Range, option
from metarl.core.policy import Policy
from metarl.core.problem import Problem, TaskBatch
from metarl.core.spaces import Array
from metarl.rl.agent import Agent
from metarl.sampling.sampler import Sampler

from ..maths.distributions import one_hot
from .bandit_index import index_table

MAX_INDEX_PULLS = 500  # the table's cost is cubic


class Reference[ConfigT](Agent[ConfigT]):
    trainable = False

    def train_step(self, sampler: Sampler, progress: float) -> Metrics:
        return {}

    def initial_state(self, tasks: TaskBatch) -> State:
        return self.policy.counts(len(tasks)) if isinstance(self.policy, IndexPolicy) else {}


class RandomPolicy(Policy):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem = problem

    def act(
        self, observation: Tensor, state: State, rng: Generator | None, pixels: Tensor | None = None
    ) -> tuple[Tensor, State]:
        allowed, actions = observation[..., self.problem.mask_columns].numpy(), []
        for part in self.problem.action_parts:
            shape = (*observation.shape[:2], part.choices, part.size)
            flags, allowed = np.split(allowed, [part.width], axis=-1)
            if not part.discrete:
                action = torch.from_numpy(rng.uniform(-1, 1, shape) if rng else np.zeros(shape))
            elif self.problem.masked:
                scores = flags.reshape(shape) * (1 + (rng.random(shape) if rng else 0))
                action = one_hot(scores.argmax(-1), part.size)
            else:
                chosen = rng.integers(part.size, size=shape[:-1]) if rng else np.zeros(shape[:-1])
                action = one_hot(chosen, part.size)
            actions.append(action.float().flatten(2))
        return torch.cat(actions, dim=-1), state


class Random(Reference[NoOptions]):
    reads_pixels = True

    def __init__(self, config: NoOptions, problem: Problem) -> None:
        super().__init__(config, problem)
        self.policy = RandomPolicy(problem)


class IndexPolicy(Policy):
    """Pulls the arm with the highest index. Its state counts [task, arm] wins and losses."""

    def __init__(self, problem: Problem, agent: str) -> None:
        super().__init__()
        if problem.kind != "bernoulli-bandit":
            raise UsageError(
                f"{agent} plays only Bernoulli bandits: "
                "bandit, bandit-dependent and bandit-restless"
            )
        self.arms, self.horizon = problem.action_size, problem.horizon

    def counts(self, tasks: int) -> State:
        return {name: torch.zeros(tasks, self.arms).long() for name in ("wins", "losses")}

    def act(self, observation: Tensor, state: State, rng: Generator | None) -> tuple[Tensor, State]:
        index = self.index(state["wins"].numpy(), state["losses"].numpy(), rng)
        return one_hot(index.argmax(1), index.shape[1]).unsqueeze(1), state

    def observe(self, state: State, action: Tensor, reward: Tensor, ended: Tensor) -> State:
        pulled = action[:, 0].long()
        won = pulled * (reward > 0)
        return {"wins": state["wins"] + won, "losses": state["losses"] + pulled - won}

    @abstractmethod
    def index(self, wins: Array, losses: Array, rng: Generator | None) -> Any: ...


class ThompsonPolicy(IndexPolicy):
    """A draw from each arm's posterior, under a uniform prior (Thompson 1933)."""

    def index(self, wins: Array, losses: Array, rng: Generator | None) -> Any:
        return rng.beta(1 + wins, 1 + losses) if rng else (1 + wins) / (2 + wins + losses)


class UcbPolicy(IndexPolicy):
    """mean + c √(2 ln t / n), after one pull of each arm (UCB1 of Auer et al. 2002 at c = 1)."""

    def __init__(self, problem: Problem, exploration: float) -> None:
        super().__init__(problem, "ucb")
        self.exploration = exploration

    def index(self, wins: Array, losses: Array, rng: Generator | None) -> Any:
        pulls = np.maximum(wins + losses, 1)
        bonus = np.sqrt(2 * np.log(pulls.sum(1, keepdims=True)) / pulls)
        return np.where(wins + losses > 0, wins / pulls + self.exploration * bonus, np.inf)


class GittinsPolicy(IndexPolicy):
    def index(self, wins: Array, losses: Array, rng: Generator | None) -> Any:
        left = self.horizon - (wins + losses).sum(1, keepdims=True)
        return index_table(self.horizon)[left, wins, losses]

    def observe(self, state: State, action: Tensor, reward: Tensor, ended: Tensor) -> State:
        # The table covers one episode, so each starts afresh.
        counts = super().observe(state, action, reward, ended)
        return {name: count * ~ended for name, count in counts.items()}


class Thompson(Reference[NoOptions]):
    def __init__(self, config: NoOptions, problem: Problem) -> None:
        super().__init__(config, problem)
        self.policy = ThompsonPolicy(problem, "thompson")


@dataclass(frozen=True)
class UcbConfig:
    exploration: NonNegative = option(1.0, "c, the weight of the confidence bonus", Range(0.2, 0.9))


class Ucb(Reference[UcbConfig]):
    Config = UcbConfig

    def __init__(self, config: UcbConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.policy = UcbPolicy(problem, config.exploration)


class Gittins(Reference[NoOptions]):
    def __init__(self, config: NoOptions, problem: Problem) -> None:
        super().__init__(config, problem)
        self.policy = GittinsPolicy(problem, "gittins")
        if problem.horizon > MAX_INDEX_PULLS:
            raise UsageError(f"gittins needs tasks.pulls to be {MAX_INDEX_PULLS} or fewer")
