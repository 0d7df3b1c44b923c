"""One step of a policy in tensors alone, from what an environment gives to what it takes."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn

from metarl.core import actions, spaces
from metarl.core.episodes import State
from metarl.core.images import image_in
from metarl.core.policy import Policy
from metarl.core.problem import Problem


class SingleStep(nn.Module):
    """A state of all zeros starts a task, so that a caller needs nothing but the model."""

    def __init__(self, policy: Policy, problem: Problem, initial_state: State) -> None:
        super().__init__()
        self.policy, self.problem = policy, problem
        self.initial = {name: value.detach().clone() for name, value in initial_state.items()}
        self.observed = _named_leaves("observation", problem.observation_space)
        self.acted = _named_leaves("action", problem.action_space)

        self.blank = {name: _zeros(space) for name, space in self.observed.items()}
        if problem.masked:
            self.blank["action_mask"] = torch.ones(problem.action_size, dtype=torch.bool)
        self.blank |= {"reward": torch.zeros(()), "done": torch.tensor(False)}
        if policy.takes_noise:
            self.blank["noise"] = torch.zeros(problem.action_size + policy.extra_noise)
        carried = {"started": torch.zeros(1), "last_output": torch.zeros(1, problem.action_size)}
        self.blank |= {
            f"state.{k}": torch.zeros_like(v) for k, v in (carried | self.initial).items()
        }
        self.output_names = [*self.acted, *(f"next_{k}" for k in self.blank if k[:6] == "state.")]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Inputs are in the order of `blank`. `reward` and `done` are those of the last step."""
        given = dict(zip(self.blank, tensors, strict=True))
        state = {name: given[f"state.{name}"] for name in self.initial}
        last = (
            given["state.last_output"][None],
            given["reward"].view(1, 1),
            given["done"].view(1, 1),
        )
        state, started = self.policy.observe(state, *last), given["state.started"] > 0
        state = {name: state[name].where(started, first) for name, first in self.initial.items()}

        vector, pixels = self._encode(given)
        noise: Any = given["noise"][None] if self.policy.takes_noise else None
        output, state = self.policy.act(vector, state, noise, **pixels)
        following = (
            torch.ones_like(given["state.started"]),
            output[0],
            *(state[k] for k in self.initial),
        )
        return *self._decode(output.flatten()), *following

    def _encode(self, given: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """As `spaces.encode`, which is NumPy and so cannot be traced."""
        numbers, pixels = [], []
        for name, space in self.observed.items():
            values = given[name].flatten()
            if self.problem.keeps_images and image_in(space):
                pixels.append(values.float())
            elif isinstance(space, Box | MultiBinary):
                numbers.append(values.float())
            else:
                sizes, first = actions.options_of(space)
                options = np.concatenate(list(map(np.arange, first, first + sizes)))
                owner = torch.from_numpy(np.arange(len(sizes)).repeat(sizes))
                numbers.append((values[owner] == torch.from_numpy(options)).float())
        if self.problem.masked:
            numbers.append(given["action_mask"].float())
        vector = torch.cat(numbers)[None, None] if numbers else torch.zeros(1, 1, 0)
        return vector, {"pixels": torch.cat(pixels)[None, None]} if pixels else {}

    def _decode(self, output: Tensor) -> list[Tensor]:
        """As `actions.action_decoder`."""
        decoded, leaves = [], self.acted.values()
        for space, part in zip(
            leaves, output.split(list(map(actions.action_size, leaves))), strict=True
        ):
            if isinstance(space, Box):
                units = actions.box_units(space, self.problem.actions_start_inside)
                centre, radius, low, high = (
                    torch.tensor(array).float().flatten()
                    for array in (*units, space.low, space.high)
                )
                action = (centre + radius * part).maximum(low).minimum(high)
            else:
                sizes, first = actions.options_of(space)
                chosen = [options.argmax() for options in part.split(sizes.tolist())]
                action = torch.stack(chosen) + torch.tensor(first.tolist())
            decoded.append(action.view(space.shape or ()))
        return decoded


def _named_leaves(name: str, space: Space[Any]) -> dict[str, Space[Any]]:
    return {".".join([name, *map(str, path)]): leaf for path, leaf in spaces.leaves(space)}


def _zeros(space: Space[Any]) -> Tensor:
    """A `Box` is float32 unless it is bytes, and all else is int64."""
    box = torch.uint8 if space.dtype == np.uint8 else torch.float32
    return torch.zeros(space.shape or (), dtype=box if isinstance(space, Box) else torch.int64)
