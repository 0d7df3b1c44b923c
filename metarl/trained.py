"""A trained agent, for use in an environment of one's own."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch

from . import registry, seeding, spaces
from .agent import Agent
from .config import build_agent, merge
from .episodes import Episodes, State
from .errors import UsageError
from .gym_tasks import GymBatch
from .options import Count, convert
from .problem import TaskBatch
from .rollout import play
from .run_dir import PathLike, RunDir, Which


def load(run: PathLike, checkpoint: Which = "best", seed: int = 0) -> Any:
    """The run's agent, on the CPU. It needs none of the tasks that it was trained on."""
    directory = RunDir.open(run)
    options = merge([directory.config()])["agent"]
    agent_class = registry.agent_class(options.pop("name"))
    agent = build_agent(agent_class, options, directory.problem(), seed)
    directory.load(checkpoint).restore(agent)
    return registry.experiment_class(agent.paradigm).for_use(agent, seed)


class TrainedAgent:
    """Faces one task at a time. `reset` starts a new one."""

    def __init__(self, agent: Agent[Any], seed: int) -> None:
        self.agent, self.problem = agent, agent.problem
        self._rng = seeding.stream(seed, "trained")
        self._decode = spaces.action_decoder(self.problem.action_space)
        self.reset()

    def reset(self, features: Sequence[float] = (), group: str = "") -> None:
        """Forget the task. An oracle needs the new one's `features`; private heads its `group`."""

        def features_of(task: Any) -> Sequence[float]:
            if len(features) != self.problem.feature_size:
                size = self.problem.feature_size
                raise UsageError(f"tell this agent its task: reset(features=[{size} numbers])")
            return features

        self._task = TaskBatch([{}], features_of, lambda task: group)
        self._state: State | None = None
        self._action: torch.Tensor | None = None
        self._stage = 0

    @property
    def state(self) -> State:
        """What has adapted so far: fast weights, or memory."""
        if self._state is None:
            self._state = self.agent.initial_state(self._task)
        return self._state

    def adapt(self, env: gymnasium.Env[Any, Any], stages: int | None = None) -> list[float]:
        """Play `env` and adapt, by default as often as in training. Returns each stage's return."""
        stages = convert("stages", stages, Count | None) or self.agent.stages - 1
        for part in ("observation_space", "action_space"):
            ours, theirs = getattr(self.problem, part), getattr(env, part)
            if gymnasium.spaces.flatdim(ours) != gymnasium.spaces.flatdim(theirs):
                raise UsageError(f"the agent's {part} is {ours}, but the environment's is {theirs}")
        batch, returns = GymBatch([{}], lambda task: env, self._rng), []
        for _ in range(stages):
            played = [
                play(batch, self.problem, self.agent.policy, self.state, (1, 1), self._rng)
                for _ in range(self.agent.episodes_per_stage)
            ]
            episodes = Episodes.join(played, dim=1)
            self._state = self.agent.adapt(self.state, episodes, self._stage)
            self._stage += 1
            returns.append(float(episodes.returns.nanmean()))
        return returns

    @torch.no_grad()
    def act(self, observation: Any, deterministic: bool = False) -> Any:
        """An action in the environment's space. Follow each step with `observe`."""
        space = self.problem.observation_space
        batch = spaces.stack(space, [observation])
        encoded = torch.from_numpy(spaces.encode(space, batch).astype(np.float32)).unsqueeze(0)
        noise = None if deterministic else self._rng
        self._action, self._state = self.agent.policy.act(encoded, self.state, noise)
        return self._decode(self._action[0].numpy())[0]

    @torch.no_grad()
    def observe(self, reward: float, done: bool) -> None:
        """Report what the last action earned, and whether it ended the episode."""
        if self._action is None:
            raise UsageError("observe reports on the last action, so call act first")
        outcome = torch.tensor([[float(reward)]]), torch.tensor([[bool(done)]])
        self._state = self.agent.policy.observe(self.state, self._action, *outcome)
        self._action = None
