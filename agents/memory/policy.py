"""RL²'s policy: encoder → memory → head."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from metarl.core.episodes import State
from metarl.core.errors import UsageError
from metarl.core.options import Natural, Positive, Range, Width, Widths, option
from metarl.core.policy import Policy
from metarl.core.problem import Problem

from ..maths.distributions import Distribution, Noise, from_output
from ..networks import Gru, Lstm, Memory, Mlp, Normaliser
from ..networks.images import IMAGE_MODULE, image_encoder, perceived_size, with_features
from ..networks.memories import (
    Attention,
    Beside,
    NoMemory,
    RunningMax,
    RunningMean,
    checked_output_size,
)
from ..networks.mlp import Activation, activate_
from ..networks.users_own import output_size, users_module, without_noise
from .inputs import InputConfig, input_vector, next_outcome, no_outcome

Cell = Literal["lstm", "gru", "max", "mean", "lstm+max", "attention", "none"]


@dataclass(frozen=True)
class PolicyConfig(InputConfig):
    encoder: Widths = option((), "widths of layers before the memory")
    encoder_module: str = option("", "module:attribute of your own encoder")
    image_module: str = option("", IMAGE_MODULE)
    cell: Cell = option(
        "lstm",
        "the kind of memory: lstm, gru, max, mean, lstm+max, attention or none",
        ("lstm", "max", "lstm+max"),
    )
    memory_module: str = option("", "module:attribute of your own memory")
    memory: Width = option(64, "width of the memory", (32, 64, 128))
    memory_steps: Natural = option(
        0, "a cell's longest time scale at first, or how far back attention looks"
    )
    hidden: Widths = option(
        (64, 64),
        "widths of the head's and the critic's hidden layers",
        ((64,), (64, 64), (128, 128), (64, 64, 64)),
    )
    activation: Activation = option("tanh", "tanh or relu, between those layers", ("tanh", "relu"))
    repeat_output: bool = option(False, "an output that makes the last discrete action likelier")
    action_scale: Positive = option(
        0.5, "initial action noise, where the action box spans ±1", Range(1 / 2, 2, relative=True)
    )


class MlpEncoder(Mlp):
    def forward(self, x: Tensor) -> Tensor:
        return activate_(super().forward(x).clone())


class RecurrentPolicy(Policy):
    """Its state is the last step's outcome, and the memory's tensors as "memory.NAME"."""

    takes_noise = fits_on_tape = True

    def __init__(self, config: PolicyConfig, problem: Problem, trial_steps: int) -> None:
        super().__init__()
        self.config = config
        blank = torch.zeros(1, problem.observation_size)
        self.no_outcome = no_outcome(1, config, problem)
        inputs = self.input_size = input_vector(blank, self.no_outcome, config).shape[1]
        self.last_action = slice(blank.shape[1], blank.shape[1] + problem.action_size)  # of inputs
        if config.repeat_output and not problem.discrete:
            raise UsageError("agent.repeat_output needs Discrete actions")
        self.action_parts = problem.action_parts
        self.observation_size, self.state_size = problem.observation_size, perceived_size(problem)
        self.mask_columns = problem.mask_columns if problem.masked else None

        self.normalise = Normaliser(inputs, unchanged=problem.mask_columns)
        self.images = image_encoder(problem, config.image_module)
        inputs += perceived_size(problem) - problem.observation_size
        self.encoder, encoded = _encoder(config, inputs)
        self.memory, self.memory_size = self.make_memory(encoded, trial_steps)
        self.memory_keys = {f"memory.{name}": name for name in self.memory.initial_state(1)}
        self.feature_size = self.memory_size + (encoded if config.encoder_module else inputs)
        self.make_head(problem)

    def make_memory(self, inputs: int, trial_steps: int) -> tuple[Memory, int]:
        return _memory(self.config, inputs, trial_steps)

    def make_head(self, problem: Problem) -> None:
        config = self.config
        sizes = [self.feature_size, *config.hidden, problem.action_size + config.repeat_output]
        self.head = Mlp(sizes, output_gain=0.01, activation=config.activation)
        continuous = problem.continuous_size
        self.log_std = nn.Parameter(torch.zeros(continuous)) if continuous else None

    def initial_state(self, tasks: int) -> State:
        memory = self.memory.initial_state(tasks)
        outcome = {name: blank.repeat(tasks, 1) for name, blank in self.no_outcome.items()}
        return outcome | {key: memory[name] for key, name in self.memory_keys.items()}

    def forward(
        self, inputs: Tensor, memory: State, pixels: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """From normalised [row, time, input] to [row, time, feature], and the memory after that."""
        inputs, encoded = self.encode(inputs, pixels)
        outputs, memory = self.memory(encoded, memory)
        return self._features(outputs, inputs, encoded), memory

    def encode(self, inputs: Tensor, pixels: Tensor | None) -> tuple[Tensor, Tensor]:
        """The [row, time, input] inputs with their images' features, and those encoded."""
        inputs = with_features(inputs, pixels, self.images)
        if self.encoder is None:
            return inputs, inputs
        return inputs, self.encoder(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])

    def distribution(self, features: Tensor, inputs: Tensor) -> Distribution:
        output = self.head(features)
        if self.config.repeat_output:  # "stay or switch" is then learned once, not for each action
            output = output[..., :-1] + output[..., -1:] * (inputs[..., self.last_action] > 0)
        scale = self.config.action_scale
        return from_output(output, self.log_std, scale, self.action_parts, self.allowed(inputs))

    def state_in(self, inputs: Tensor) -> Tensor:
        """The observation, and the features of any images, which come after the other inputs."""
        return torch.cat([inputs[..., : self.observation_size], inputs[..., self.input_size :]], -1)

    def elapsed_in(self, inputs: Tensor) -> Tensor:
        return inputs[..., self.input_size - 1 : self.input_size]

    def allowed(self, inputs: Tensor) -> Tensor | None:
        """[..., action] flags, if the tasks have masks."""
        return None if self.mask_columns is None else inputs[..., self.mask_columns] > 0.5

    def choose(self, features: Tensor, inputs: Tensor, state: State, rng: Noise) -> Tensor:
        return self.distribution(features, inputs).sample(rng)

    def act(
        self, observation: Tensor, state: State, rng: Noise, pixels: Tensor | None = None
    ) -> tuple[Tensor, State]:
        inputs = self.normalise(input_vector(observation[:, 0], state, self.config))
        if pixels is not None:
            inputs = with_features(inputs, pixels[:, 0], self.images)
        encoded = inputs if self.encoder is None else self.encoder(inputs)
        memory = {name: state[key] for key, name in self.memory_keys.items()}
        output, memory = self.memory.step(encoded, memory)
        action = self.choose(self._features(output, inputs, encoded), inputs, state, rng)

        state = state | {key: memory[name] for key, name in self.memory_keys.items()}
        if self.config.needs_last_observation:
            state["observation"] = observation[:, 0].clone()
        return action.unsqueeze(1), state

    def observe(self, state: State, action: Tensor, reward: Tensor, ended: Tensor) -> State:
        return state | next_outcome(state, action[:, 0], reward, ended, self.config.reward_unit)

    def _features(self, remembered: Tensor, inputs: Tensor, encoded: Tensor) -> Tensor:
        """The head also sees the present step, so memory need not carry the body's state."""
        return torch.cat([remembered, encoded if self.config.encoder_module else inputs], dim=-1)


def _encoder(config: PolicyConfig, inputs: int) -> tuple[nn.Module | None, int]:
    """The module, and the size of its output."""
    if not config.encoder_module:
        sizes = [inputs, *config.encoder]
        return MlpEncoder(sizes) if config.encoder else None, sizes[-1]
    if config.encoder:
        raise UsageError("agent.encoder_module takes the place of agent.encoder; give only one")
    encoder = users_module("agent.encoder_module", config.encoder_module, inputs)
    size = output_size(encoder, (inputs,), "agent.encoder_module")
    without_noise(encoder)
    return encoder, size


def _memory(config: PolicyConfig, inputs: int, trial_steps: int) -> tuple[Memory, int]:
    """The module, and the size of its output. A user's ignores `cell` and `memory_steps`."""
    width, steps = config.memory, config.memory_steps
    if not config.memory_module:
        match config.cell:
            case "lstm":
                return Lstm(inputs, width, steps), width
            case "gru":
                return Gru(inputs, width, steps), width
            case "max":
                return RunningMax(inputs, width), width
            case "mean":
                return RunningMean(inputs, width), width
            case "none":
                return NoMemory(), 0
            case "lstm+max":
                return Beside(Lstm(inputs, width, steps), RunningMax(inputs, width)), 2 * width
            case "attention":
                return Attention(inputs, width, context=steps or trial_steps), width
    memory = users_module("agent.memory_module", config.memory_module, inputs, width)
    without_noise(memory)
    size = checked_output_size(memory, inputs, f"agent.memory_module: {config.memory_module}")
    assert isinstance(memory, Memory)
    return memory, size
