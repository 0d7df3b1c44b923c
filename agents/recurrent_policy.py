"""RL²'s policy: a recurrent network that sees what it last did, and what came of it."""

from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import pad

from metarl.agent import Policy
from metarl.episodes import Episodes, State
from metarl.problem import Problem

from .batches import Batch, pack
from .distributions import Distribution, from_output
from .networks import Mlp, activate_, gru
from .normaliser import Normaliser

Cell = Literal["lstm", "gru"]


def raw_inputs(observation: Tensor, last: Mapping[str, Tensor]) -> Tensor:
    """[..., input], from the observation and the last step's outcome, each [..., n].

    The change in reward, and the reward filed under its action, say nothing new. They spare the
    network from having to learn a subtraction and a product before it can learn anything else.
    """
    action, reward = last["action"].clamp(-1, 1), last["reward"]
    outcome = [action, reward, action * reward, last["reward_change"], last["ended"]]
    return torch.cat([observation, *outcome, last["elapsed"]], dim=-1)


class RecurrentPolicy(Policy):
    """Its state is the network's memory and the last step's outcome, each [task, n]."""

    def __init__(
        self,
        problem: Problem,
        cell: Cell,
        memory: int,
        encoder: Sequence[int],
        hidden: Sequence[int],
        action_scale: float,
    ) -> None:
        super().__init__()
        self.action_size = problem.action_size
        self.action_scale = action_scale
        inputs = problem.observation_size + 2 * problem.action_size + 4
        self.normalise = Normaliser(inputs)
        self.encoder = Mlp([inputs, *encoder]) if encoder else None
        recurrent = nn.LSTM if cell == "lstm" else nn.GRU
        self.core = recurrent([inputs, *encoder][-1], memory, batch_first=True)
        self.memory_size = 2 * memory if cell == "lstm" else memory
        with torch.no_grad():
            # The LSTM's forget gate and the GRU's update gate: start by remembering.
            self.core.get_parameter("bias_hh_l0")[memory : 2 * memory] += 1
        self.feature_size = memory + inputs
        self.actor = Mlp([self.feature_size, *hidden, problem.action_size], output_gain=0.01)
        self.log_std = None if problem.discrete else nn.Parameter(torch.zeros(problem.action_size))

    def blank_state(self, tasks: int) -> State:
        sizes = {"memory": self.memory_size, "action": self.action_size}
        names = ("memory", "action", "reward", "reward_change", "ended", "elapsed")
        return {name: torch.zeros(tasks, sizes.get(name, 1)) for name in names}

    def remember(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Features [row, time, feature] for normalised inputs, and the [row, memory] after them."""
        encoded = inputs
        if self.encoder is not None:
            encoded = activate_(self.encoder(inputs).clone())
        if isinstance(self.core, nn.GRU):
            outputs, memory = gru(self.core, encoded, memory)
        elif inputs.shape[1] == 1 and len(inputs) <= 128:  # the layer's set-up would dominate
            last = torch.lstm_cell(encoded[:, 0], memory.chunk(2, dim=1), *self.core.parameters())
            outputs, memory = last[0].unsqueeze(1), torch.cat(last, dim=1)
        else:
            hidden, cell = (half.contiguous() for half in memory.unsqueeze(0).chunk(2, dim=2))
            outputs, last = self.core(encoded, (hidden, cell))
            memory = torch.cat(last, dim=2).squeeze(0)
        # The heads see the input directly, so memory need not carry the body's state.
        return torch.cat([outputs, inputs], dim=-1), memory

    def distribution(self, features: Tensor) -> Distribution:
        return from_output(self.actor(features), self.log_std, self.action_scale)

    def act(self, observation: Tensor, state: State, rng: Generator | None) -> tuple[Tensor, State]:
        inputs = self.normalise(raw_inputs(observation[:, 0], state))
        features, memory = self.remember(inputs.unsqueeze(1), state["memory"])
        return self.distribution(features).sample(rng), state | {"memory": memory}

    def observe(self, state: State, action: Tensor, reward: Tensor, ended: Tensor) -> State:
        # Across an episode's start, a change in reward would measure the reset, not the action.
        change = (reward - state["reward"]) * (state["elapsed"] > 0)
        return {
            "memory": state["memory"],
            "action": action[:, 0],
            "reward": reward.clone(),
            "reward_change": change,
            "ended": ended.float(),
            "elapsed": (state["elapsed"] + 1).masked_fill_(ended, 0),
        }


def as_trials(episodes: Episodes) -> Batch:
    """Each task's episodes end to end, as [trial, time, ...], with the inputs that `act` saw.

    This is `RecurrentPolicy.observe` for all steps at once.
    """
    time = torch.arange(episodes.reward.shape[-1])
    outcome = {
        "action": episodes.action,
        "reward": episodes.reward.unsqueeze(-1),
        "reward_change": pad(episodes.reward.diff(), (1, 0)).unsqueeze(-1),
        "ended": (time + 1 == episodes.length.unsqueeze(-1)).float().unsqueeze(-1),
    }
    outcome["elapsed"] = (time.unsqueeze(-1) + 1) * (1 - outcome["ended"])
    steps = pack(outcome | {"observation": episodes.observation[:, :, :-1]}, episodes.mask)
    last = {name: pad(steps[name][:, :-1], (0, 0, 1, 0)) for name in outcome}
    return {
        "inputs": raw_inputs(steps["observation"], last),
        "action": steps["action"],
        "reward": steps["reward"].squeeze(-1),
        "mask": steps["mask"],
    }
