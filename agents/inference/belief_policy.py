"""VariBAD's policy: encoder → memory → belief → head."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from metarl.core.episodes import State
from metarl.core.options import Width, option
from metarl.core.problem import Problem

from ..maths.distributions import Gaussian
from ..memory.policy import PolicyConfig, RecurrentPolicy
from ..networks import Memory
from ..networks.normaliser import CLIP


@dataclass(frozen=True)
class BeliefPolicyConfig(PolicyConfig):
    latent: Width = option(8, "size of the variable m that stands for the task", (4, 8, 16))


class Belief(Memory):
    """Any memory, read out as the mean and log σ of a Gaussian."""

    def __init__(self, memory: Memory, width: int, latent: int) -> None:
        super().__init__()
        self.memory, self.readout = memory, nn.Linear(width, 2 * latent)
        # With σ near 1, noise would drown the mean, and the decoders would learn to ignore both.
        nn.init.constant_(self.readout.bias[latent:], -3)

    def initial_state(self, rows: int) -> State:
        prior = torch.zeros(rows, self.readout.out_features)
        return self.memory.initial_state(rows) | {"belief": prior}

    def step(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        output, state = self.memory.step(inputs, _without_belief(state))
        belief = self.readout(output)
        return belief, state | {"belief": belief}

    def forward(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        outputs, state = self.memory(inputs, _without_belief(state))
        beliefs = self.readout(outputs)
        return beliefs, state | {"belief": beliefs[:, -1]}


def _without_belief(state: State) -> State:
    return {name: value for name, value in state.items() if name != "belief"}


def _gaussian(belief: Tensor) -> Gaussian:
    mean, log_std = belief.chunk(2, dim=-1)
    return Gaussian(mean, log_std.clamp(-8, 2))


class BeliefPolicy(RecurrentPolicy):
    """Its head sees the belief, the observation and the time, and not the last action or reward."""

    config: BeliefPolicyConfig

    def make_memory(self, inputs: int, trial_steps: int) -> tuple[Memory, int]:
        latent = self.config.latent
        return Belief(*super().make_memory(inputs, trial_steps), latent), 2 * latent

    def make_head(self, problem: Problem) -> None:
        self.feature_size = self.state_size + self.memory_size + 1
        super().make_head(problem)

    def beliefs(self, inputs: Tensor, pixels: Tensor | None) -> tuple[Gaussian, Tensor]:
        """For whole trials' normalised inputs: each step's belief, and its state s."""
        with inputs.device:
            blank = self.memory.initial_state(len(inputs))
        inputs, encoded = self.encode(inputs, pixels)
        return _gaussian(self.memory(encoded, blank)[0]), self.state_in(inputs)

    def belief_in(self, state: State) -> Gaussian:
        return _gaussian(state["memory.belief"])

    def state_and_belief(self, states: Tensor, beliefs: Gaussian, inputs: Tensor) -> Tensor:
        elapsed = self.elapsed_in(inputs)
        return torch.cat([states, beliefs.mean, beliefs.log_std.exp(), elapsed], dim=-1)

    def normalise_observation(self, observation: Tensor) -> Tensor:
        shift, scale = self.normalise.in_use()[:, : self.observation_size].unbind()
        return ((observation - shift) / scale).clamp(-CLIP, CLIP)

    def _features(self, remembered: Tensor, inputs: Tensor, encoded: Tensor) -> Tensor:
        return self.state_and_belief(self.state_in(inputs), _gaussian(remembered), inputs)
