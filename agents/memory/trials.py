"""Trials as batches, whole and cut into chunks for truncated backpropagation through time."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from metarl.core.episodes import Episodes, State
from metarl.core.hardware import even_cuts

from ..compute.batches import Batch, pack
from .inputs import InputConfig, trial_inputs


@dataclass(frozen=True)
class Trials(Batch):
    """Each task's episodes end to end."""

    inputs: Tensor  # [trial, time, input], not yet normalised
    action: Tensor  # [trial, time, action]
    reward: Tensor  # [trial, time]
    mask: Tensor  # [trial, time]
    classes: Tensor  # [trial, class]
    task: Tensor | None  # [trial, feature], if the agent `uses_task`
    pixels: Tensor | None = None  # [trial, time, pixel]
    lagged_log_prob: Tensor | None = None  # [trial, time], if an earlier policy took the actions


def trials_of(
    episodes: Episodes, config: InputConfig, classes: Tensor, task: Tensor | None
) -> Trials:
    pixels = None if episodes.pixels is None else episodes.pixels[:, :, :-1]
    (action, reward, pixels), mask = pack((episodes.action, episodes.reward, pixels), episodes.mask)
    return Trials(trial_inputs(episodes, config), action, reward, mask, classes, task, pixels)


@dataclass(frozen=True)
class Steps(Batch):
    """What the policy and the critic read, for rows that are whole trials or chunks of them."""

    inputs: Tensor  # [row, time, input], normalised
    action: Tensor  # [row, time, action]
    reward: Tensor  # [row, time]
    mask: Tensor  # [row, time]
    elapsed: Tensor  # [row, time, 1], as a share of the longest trial
    remaining: Tensor  # [row, time], the discounted steps left, as a share of those at the start
    task: Tensor | None  # [row, time, feature], normalised
    pixels: Tensor | None  # [row, time, pixel]


@dataclass(frozen=True)
class Chunks(Steps):
    """Stretches of trials, with all that is needed to learn from each by itself."""

    memory: State  # [row, ...], at the chunk's start
    log_prob: Tensor  # [row, time], under the policy that acted
    advantage: Tensor  # [row, time]
    value_target: Tensor  # [row, time]


def fit_input_scales(policy: Any, trials: Trials) -> None:
    policy.normalise.update(trials.inputs, trials.mask)
    if policy.images:
        policy.images.fit(trials.pixels, trials.mask)


@torch.no_grad()
def log_probs(policy: Any, trials: Trials) -> Tensor:
    """[trial, time], under this policy, found a chunk at a time."""
    count, length = trials.shape
    with trials.mask.device:
        memory = policy.memory.initial_state(count)
    inputs, found = policy.normalise(trials.inputs), []
    for times in even_cuts(length, math.ceil(length / 100)):
        pixels = None if trials.pixels is None else trials.pixels[:, times]
        features, memory = policy(inputs[:, times], memory, pixels)
        actions = policy.distribution(features, inputs[:, times])
        found.append(actions.log_prob(trials.action[:, times]))
    return torch.cat(found, dim=1)


def chunk_length(trial_steps: int, at_most: int) -> int:
    """So that a trial's chunks are nearly equal."""
    return math.ceil(trial_steps / math.ceil(trial_steps / at_most))


def cut(tensor: Tensor, length: int) -> Tensor:
    """From [trial, time, ...] to [trial, chunk, length, ...], padded with zeros."""
    if missing := -tensor.shape[1] % length:
        tensor = pad(tensor, (0, 0) * (tensor.dim() - 2) + (0, missing))
    return tensor.reshape(len(tensor), -1, length, *tensor.shape[2:])
