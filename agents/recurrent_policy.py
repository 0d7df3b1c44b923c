"""RL²'s policy: a recurrent network that sees what it last did, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import pad

from metarl.agent import Policy
from metarl.episodes import Episodes, State
from metarl.options import Natural, NonNegative, Positive, Width, Widths, option
from metarl.problem import Problem

from .batches import Batch, pack
from .distributions import Distribution, from_output
from .networks import Activation, Mlp, activate_, gru
from .normaliser import Normaliser


@dataclass(frozen=True)
class NetworkConfig:
    cell: Literal["lstm", "gru"] = option("lstm", "the recurrent cell")
    memory: Width = option(64, "its width")
    memory_steps: Natural = option(0, "at first, its units remember for up to this many steps")
    pair_inputs: bool = option(False, "also give it last observation × action, and that × reward")
    slope_inputs: bool = option(False, "also give it change in observation × change in reward")
    reward_unit: NonNegative = option(0.0, "if not 0, it sees a reward as asinh(reward / this)")
    encoder: Widths = option((), "widths of layers before it")
    hidden: Widths = option((64, 64), "widths of the actor's and the critic's layers after it")
    activation: Activation = option("tanh", "between those layers")
    action_scale: Positive = option(0.5, "initial action noise, where the action box spans ±1")


def as_seen(reward: Tensor, unit: float) -> Tensor:
    """With a unit, on a log scale above it: a step towards the goal shows among large rewards."""
    return (reward / unit).asinh() if unit else reward.clone()


def raw_inputs(observation: Tensor, last: Mapping[str, Tensor], config: NetworkConfig) -> Tensor:
    """[..., input], from the observation and the last step's outcome, each [..., n].

    The change in reward, and the reward filed under its action, say nothing new. They spare the
    network from having to learn a subtraction and a product before it can learn anything else.
    """
    action, reward = last["action"].clamp(-1, 1), last["reward"]
    outcome = [action, reward, action * reward, last["reward_change"], last["ended"]]
    if config.pair_inputs:
        pairs = (last["observation"].unsqueeze(-1) * action.unsqueeze(-2)).flatten(-2)
        outcome += [pairs, pairs * reward]
    if config.slope_inputs:  # on average, this points up the reward's gradient
        moved = observation - last["observation"]
        outcome.append(moved * last["reward_change"] * (1 - last["ended"]))
    return torch.cat([observation, *outcome, last["elapsed"]], dim=-1)


class RecurrentPolicy(Policy):
    """Its state is the network's memory and the last step's outcome, each [task, n]."""

    def __init__(self, config: NetworkConfig, problem: Problem) -> None:
        super().__init__()
        self.config, memory = config, config.memory
        self.memory_size = 2 * memory if config.cell == "lstm" else memory
        self.state_sizes = {"memory": self.memory_size, "action": problem.action_size}
        self.state_sizes |= dict.fromkeys(["reward", "reward_change", "ended", "elapsed"], 1)
        if config.pair_inputs or config.slope_inputs:
            self.state_sizes["observation"] = problem.observation_size
        blank = torch.zeros(1, problem.observation_size)
        inputs = raw_inputs(blank, self.blank_state(1), config).shape[1]

        self.normalise = Normaliser(inputs)
        self.encoder = Mlp([inputs, *config.encoder]) if config.encoder else None
        recurrent = nn.LSTM if config.cell == "lstm" else nn.GRU
        self.core = recurrent([inputs, *config.encoder][-1], memory, batch_first=True)
        _start_by_remembering(self.core, config.memory_steps)
        self.feature_size = memory + inputs
        sizes = [self.feature_size, *config.hidden, problem.action_size]
        self.actor = Mlp(sizes, output_gain=0.01, activation=config.activation)
        self.log_std = None if problem.discrete else nn.Parameter(torch.zeros(problem.action_size))

    def blank_state(self, tasks: int) -> State:
        return {name: torch.zeros(tasks, size) for name, size in self.state_sizes.items()}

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
        return from_output(self.actor(features), self.log_std, self.config.action_scale)

    def act(self, observation: Tensor, state: State, rng: Generator | None) -> tuple[Tensor, State]:
        inputs = self.normalise(raw_inputs(observation[:, 0], state, self.config))
        features, memory = self.remember(inputs.unsqueeze(1), state["memory"])
        seen = {"observation": observation[:, 0].clone()} if "observation" in state else {}
        return self.distribution(features).sample(rng), state | seen | {"memory": memory}

    def observe(self, state: State, action: Tensor, reward: Tensor, ended: Tensor) -> State:
        reward = as_seen(reward, self.config.reward_unit)
        # Across an episode's start, a change in reward would measure the reset, not the action.
        change = (reward - state["reward"]) * (state["elapsed"] > 0)
        return state | {
            "action": action[:, 0],
            "reward": reward,
            "reward_change": change,
            "ended": ended.float(),
            "elapsed": (state["elapsed"] + 1).masked_fill_(ended, 0),
        }


@torch.no_grad()
def _start_by_remembering(core: nn.RNNBase, steps: int) -> None:
    """With `steps`, the units' time scales are spread up to that (Tallec and Ollivier 2018)."""
    # The second gate keeps the memory, in both cells. The LSTM's first one writes to it.
    write, keep, *_ = core.get_parameter("bias_hh_l0").split(core.hidden_size)
    if not steps:
        keep += 1
        return
    keep.copy_(torch.linspace(1, steps, core.hidden_size).log())
    if isinstance(core, nn.LSTM):
        write.copy_(-keep)


def as_trials(episodes: Episodes, config: NetworkConfig) -> Batch:
    """Each task's episodes end to end, as [trial, time, ...], with the inputs that `act` saw.

    This is `RecurrentPolicy.observe` for all steps at once.
    """
    time = torch.arange(episodes.reward.shape[-1])
    reward = as_seen(episodes.reward, config.reward_unit)
    outcome = {
        "action": episodes.action,
        "reward": reward.unsqueeze(-1),
        "reward_change": pad(reward.diff(), (1, 0)).unsqueeze(-1),
        "ended": (time + 1 == episodes.length.unsqueeze(-1)).float().unsqueeze(-1),
    }
    outcome["elapsed"] = (time.unsqueeze(-1) + 1) * (1 - outcome["ended"])
    besides = {"observation": episodes.observation[:, :, :-1], "earned": episodes.reward}
    steps = pack(outcome | besides, episodes.mask)
    recalled = [*outcome, "observation"] if config.pair_inputs or config.slope_inputs else outcome
    last = {name: pad(steps[name][:, :-1], (0, 0, 1, 0)) for name in recalled}
    return {
        "inputs": raw_inputs(steps["observation"], last, config),
        "action": steps["action"],
        "reward": steps["earned"],
        "mask": steps["mask"],
    }
