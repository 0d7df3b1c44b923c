"""What RL² sees at each step: the observation, what it last did, and what came of that."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from metarl.core.episodes import Episodes, State
from metarl.core.options import NonNegative, option
from metarl.core.problem import Problem

from ..compute.batches import pack


@dataclass(frozen=True)
class InputConfig:
    pair_inputs: bool = option(False, "add last observation × action, and that × reward")
    slope_inputs: bool = option(False, "add change in observation × change in reward")
    reward_unit: NonNegative = option(0.0, "if not 0, a reward is seen as asinh(reward / this)")

    @property
    def needs_last_observation(self) -> bool:
        return self.pair_inputs or self.slope_inputs


def input_vector(observation: Tensor, last: Mapping[str, Tensor], config: InputConfig) -> Tensor:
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


def no_outcome(tasks: int, config: InputConfig, problem: Problem) -> State:
    """The last step's outcome at the start of a trial, each [task, n]."""
    sizes = {
        "action": problem.action_size,
        "reward": 1,
        "reward_change": 1,
        "ended": 1,
        "elapsed": 1,
    }
    if config.needs_last_observation:
        sizes["observation"] = problem.observation_size
    return {name: torch.zeros(tasks, size) for name, size in sizes.items()}


def next_outcome(last: State, action: Tensor, reward: Tensor, ended: Tensor, unit: float) -> State:
    """While acting, one step at a time. Each is [task, n]."""
    reward = _as_seen(reward, unit)
    return {
        "action": action,
        "reward": reward,
        # Across an episode's start, a change in reward would measure the reset, not the action.
        "reward_change": (reward - last["reward"]) * (last["elapsed"] > 0),
        "ended": ended.float(),
        "elapsed": (last["elapsed"] + 1).masked_fill_(ended, 0),
    }


def trial_inputs(episodes: Episodes, config: InputConfig) -> Tensor:
    """[trial, time, input] for learning: `next_outcome` and `input_vector` at every step."""
    time = torch.arange(episodes.reward.shape[-1])
    reward = _as_seen(episodes.reward, config.reward_unit)
    ended = (time + 1 == episodes.length.unsqueeze(-1)).float().unsqueeze(-1)
    outcome = {
        "observation": episodes.observation[:, :, :-1],
        "action": episodes.action,
        "reward": reward.unsqueeze(-1),
        "reward_change": pad(reward.diff(), (1, 0)).unsqueeze(-1),
        "ended": ended,
        "elapsed": (time.unsqueeze(-1) + 1) * (1 - ended),
    }
    steps, _ = pack(outcome, episodes.mask)
    observation = (
        steps["observation"] if config.needs_last_observation else steps.pop("observation")
    )
    last = {name: pad(value[:, :-1], (0, 0, 1, 0)) for name, value in steps.items()}
    return input_vector(observation, last, config)


def _as_seen(reward: Tensor, unit: float) -> Tensor:
    """With a unit, on a log scale above it: a step towards the goal shows among large rewards."""
    return (reward / unit).asinh() if unit else reward.clone()
