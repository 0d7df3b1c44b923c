"""RL² trained off-policy (Ni et al. 2022; Grigsby et al. 2024; Luo et al. 2024).

    h_t = memory(x_0, …, x_t)      read by the actor and both critics, and trained by the critics

As in `rl2`, memory and values run across a trial's episodes and stop at its end.
"""

from dataclasses import dataclass, fields
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor

from metarl.core.episodes import State
from metarl.core.errors import UsageError
from metarl.core.options import Count, Positive, Range, Widths, option
from metarl.core.problem import Problem, TaskBatch

from ..maths.distributions import Noise, check_continuous_options
from ..maths.sac import following
from ..networks import Normaliser
from ..networks.mlp import Activation
from ..networks.soft_policy import SquashedActor
from ..returns import discounts_spanning
from .off_policy import OffPolicyAgent
from .policy import PolicyConfig, RecurrentPolicy
from .replay import TimedTrials, TrialStore
from .soft_actor_critic import Horizons, SacConfig, SoftActorCritic, sac_defaults


@dataclass(frozen=True)
class Rl2SacConfig(SacConfig, PolicyConfig):
    hidden: Widths = option(
        (128, 128),
        "widths of the actor's hidden layers",
        ((64,), (64, 64), (128, 128), (64, 64, 64)),
    )
    activation: Activation = option("relu", "tanh or relu, between those layers", ("tanh", "relu"))
    action_scale: Positive = option(
        0.5,
        "initial action noise, before it is squashed into the box",
        Range(1 / 2, 2, relative=True),
    )
    episodes: Count = option(2, "episodes in a trial")
    hold_memory: bool = option(False, "episodes past a trial's last start from its memory too")
    encoder_lr: Positive = option(
        3e-3,
        "Adam's rate for the memory, which steps once in a pass",
        Range(1 / 4, 4, relative=True),
    )
    sees_task: bool = option(False, "show the actor the task's features, which makes it an oracle")


class SoftRecurrentPolicy(RecurrentPolicy):
    config: Rl2SacConfig

    def make_head(self, problem: Problem) -> None:
        config = self.config
        self.normalise_task = Normaliser(problem.feature_size * config.sees_task)
        task_size = problem.feature_size * config.sees_task
        self.feature_size = self.memory_size + self.state_size + 1 + task_size
        self.actor = SquashedActor(
            self.feature_size, config.hidden, config.activation, config.action_scale, problem
        )

    def _features(self, remembered: Tensor, inputs: Tensor, encoded: Tensor) -> Tensor:
        """Not the last reward: the critics would copy it, and never ask memory for the task."""
        return torch.cat([remembered, self.state_in(inputs), self.elapsed_in(inputs)], dim=-1)

    def with_task(self, features: Tensor, task: Tensor | None) -> Tensor:
        if task is None:
            return features
        return torch.cat([features, self.normalise_task(task).expand(*features.shape[:-1], -1)], -1)

    def choose(self, features: Tensor, inputs: Tensor, state: State, rng: Noise) -> Tensor:
        policy = self.actor(self.with_task(features, state.get("task")), self.allowed(inputs))
        action: Tensor = policy.sample(rng)
        return action


class Rl2Sac(OffPolicyAgent[Rl2SacConfig]):
    Config = Rl2SacConfig
    policy: SoftRecurrentPolicy
    network_options = (*(field.name for field in fields(PolicyConfig)), "sees_task")

    def __init__(self, config: Rl2SacConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        check_continuous_options(config, problem)
        if config.repeat_output:
            raise UsageError("agent.repeat_output is for rl2 and rl2-a2c only")
        if config.sees_task and not problem.feature_size:
            raise UsageError("agent.sees_task needs tasks with features")
        self.stages, self.holds_state = config.episodes, config.hold_memory
        self.uses_task, trial_steps = config.sees_task, config.episodes * problem.horizon
        self.policy = SoftRecurrentPolicy(config, problem, trial_steps)
        self.sac = SoftActorCritic(config, problem, self.policy.feature_size, trial_steps)
        self.replay_store = TrialStore(config.replay_steps, problem, config.episodes)

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        bandit = "bandit" in problem.kind  # one episode holds all the pulls
        episodes = 1 if bandit else problem.trial_episodes
        options = sac_defaults(problem, episodes)
        options |= {"hold_memory": episodes > 1, "memory_steps": 2 * episodes * problem.horizon}
        if problem.sparse_rewards:  # a choice may pay an episode later
            options["gamma"], _ = discounts_spanning(problem.horizon, episodes)
            options["n_steps"] = max(problem.horizon // 4, 3)
        return options | ({"gamma": 1.0} if bandit else {})

    def initial_state(self, tasks: TaskBatch) -> State:
        shown = {"task": tasks.features} if self.uses_task else {}
        return self.policy.initial_state(len(tasks)) | shown

    def horizons(self, trials: TimedTrials) -> Horizons:
        later_episodes = self.config.episodes - 1 - trials.episode
        steps_left = trials.time_left + later_episodes * trials.time_left[:, :1]
        return Horizons(self.config.gamma * following(trials.mask), steps_left)

    def fit_scales(self, trials: TimedTrials, horizons: Horizons) -> None:
        super().fit_scales(trials, horizons)
        if trials.task is not None:
            self.policy.normalise_task.update(trials.task, trials.mask[:, 0])

    def features(
        self, trials: TimedTrials, inputs: Tensor, rng: Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Each trial is replayed whole, so its memory is never stale."""
        with self.device:
            blank = self.policy.memory.initial_state(len(inputs))
        features, _ = self.policy(inputs, blank, trials.pixels)
        task = None if trials.task is None else trials.task.unsqueeze(1)
        return self.policy.with_task(features, task), {}
