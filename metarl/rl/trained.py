"""A trained agent, for use in an environment of one's own."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch

from metarl.core import actions, seeding, spaces
from metarl.core.episodes import Episodes, State
from metarl.core.errors import UsageError
from metarl.core.isolation import isolated
from metarl.core.options import Stages, convert
from metarl.core.problem import TaskBatch
from metarl.sampling.actors import Actor
from metarl.sampling.observations import Observations
from metarl.sampling.rollout import play
from metarl.tasks.gym_batch import GymBatch

from .agent import Agent, in_stages


class TrainedAgent:
    """Faces one task at a time. `reset` starts a new one."""

    def __init__(self, agent: Agent[Any], seed: int) -> None:
        self.agent, self.problem = agent, agent.problem
        self._seed = seed
        self._rng = seeding.stream(seed, "trained")
        self._decode = self.problem.action_decoder()
        self.reset()

    def reset(self, features: Sequence[float] = (), group: str = "") -> None:
        """Forget the task. An oracle needs the new one's `features`; private heads its `group`."""

        def features_of(task: Any) -> Sequence[float]:
            if len(features) != self.problem.feature_size:
                size = self.problem.feature_size
                raise UsageError(
                    f"tell this agent its task: reset(features=[{size} numbers]), or export's "
                    "--features"
                )
            return features

        self._task = TaskBatch([{}], features_of, lambda task: group)
        self._state: State | None = None
        self._action: torch.Tensor | None = None
        self._episode_start: State | None = None
        self._stage = 0

    @property
    def state(self) -> State:
        """What has adapted so far: fast weights, or memory."""
        if self._state is None:
            with isolated(0):
                self._state = self.agent.initial_state(self._task)
        return self._state

    def adapt(self, env: gymnasium.Env[Any, Any], stages: int | None = None) -> list[float]:
        """Play `env` and adapt, by default as often as in training. Returns each stage's return."""
        stages = convert("stages", stages, Stages | None) or self.agent.stages - 1
        for part in ("observation_space", "action_space"):
            ours, theirs = getattr(self.problem, part), getattr(env, part)
            if spaces.layout(ours) != spaces.layout(theirs):
                raise UsageError(f"the agent's {part} is {ours}, but the environment's is {theirs}")
        masks_in = self.problem.action_space if self.problem.masked else None
        batch, returns = GymBatch([{}], lambda task: env, self._rng, masks_in=masks_in), []
        actor = Actor(self.agent.policy, self.problem, (1, 1), self._rng)
        count = self.agent.episodes_per_stage

        def play_stage(state: State, stage: int) -> Episodes:
            played = [play(batch, self.problem, actor, state) for _ in range(count)]
            episodes = Episodes.join(played, dim=1)
            returns.append(float(episodes.returns.mean()))
            return episodes

        first, self._stage = self._stage, self._stage + stages
        with isolated(self._seed, "adapt", first):
            self._state = in_stages(
                self.state, play_stage, self.agent.adapt, range(first, self._stage)
            )
        return returns

    @torch.no_grad()
    def act(self, observation: Any, deterministic: bool = False, action_mask: Any = None) -> Any:
        """An action in the environment's space. Follow each step with `observe`."""
        problem, active = self.problem, np.ones(1, bool)
        if problem.masked and action_mask is None:
            raise UsageError("this agent obeys masks: give act the action_mask from the last info")
        if action_mask is not None and not problem.masked:
            raise UsageError("this agent was trained without action masks, and cannot obey one")
        seen, batch = (
            Observations(problem, 1, 1),
            spaces.stack(problem.observation_space, [observation]),
        )
        if seen.record(0, batch, [actions.flat_mask(problem.action_space, action_mask)], active):
            raise UsageError(f"the observation is not finite: {observation!r}")
        seen.require_choices(0, active)
        encoded = torch.from_numpy(seen.vector)
        pixels = {} if seen.pixels is None else {"pixels": torch.from_numpy(seen.pixels)}
        noise = None if deterministic else self._rng
        self._episode_start = self._episode_start or self.state
        self._action, self._state = self.agent.policy.act(encoded, self.state, noise, **pixels)
        return spaces.row_of(self._decode(self._action[0].numpy()), 0)

    @torch.no_grad()
    def observe(self, reward: float, done: bool) -> None:
        """Report what the last action earned, and whether it ended the episode."""
        if self._action is None:
            raise UsageError("observe reports on the last action, so call act first")
        outcome = torch.tensor([[float(reward)]]).float(), torch.tensor([[bool(done)]])
        self._state = self.agent.policy.observe(self.state, self._action, *outcome)
        self._action = None
        if done and self.agent.holds_state:
            if self.agent.holds_after(self._stage):
                self._state = self._episode_start
            self._stage, self._episode_start = self._stage + 1, None
