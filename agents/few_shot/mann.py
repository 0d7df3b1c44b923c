"""A memory-augmented network with least-recently-used access (Santoro et al. 2016).

An LSTM reads the support set and writes it to memory. Each query then starts from that same state,
and only reads, so none depends on another.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, pad

from metarl.core.errors import UsageError
from metarl.core.options import Count, Fraction, Width, option
from metarl.core.problem import Problem
from metarl.few_shot import Examples, losses

from ..networks.users_own import output_size
from .base import Supervised, SupervisedConfig, require_one_stage
from .networks import encoder


@dataclass(frozen=True)
class MannConfig(SupervisedConfig):
    controller: Width = option(200, "width of the LSTM", (50, 100, 200))
    slots: Width = option(128, "rows of the memory")
    slot_size: Width = option(40, "width of a row of the memory")
    heads: Count = option(4, "rows read, and written, at each step")
    usage_decay: Fraction = option(0.99, "γ, by which a row's usage fades at each step")


class Memory(NamedTuple):
    rows: Tensor  # [task, slot, slot size]
    usage: Tensor  # [task, slot]
    last_read: Tensor  # [task, head, slot], weights


def read_weights(rows: Tensor, keys: Tensor, sharpness: Tensor) -> Tensor:
    """softmax(β cos(k, M)), [task, key, slot]: equations 2 and 3, with a learned β."""
    cosine = normalize(keys, dim=-1) @ normalize(rows, dim=-1, eps=1e-3).mT
    return (sharpness * cosine).softmax(-1)


def write(memory: Memory, content: Tensor, gate: Tensor, read: Tensor, decay: float) -> Memory:
    """Each head writes where it last read, or to a least-used row: equations 5 to 8."""
    heads, slots = memory.last_read.shape[1:]
    least_used = one_hot(memory.usage.argsort(stable=True)[:, :heads], slots).to(content.dtype)
    written = torch.lerp(least_used, memory.last_read, gate.sigmoid())  # [task, head, slot]
    kept = memory.rows * (1 - least_used[:, 0]).unsqueeze(-1)  # the least used of all is cleared
    usage = decay * memory.usage + (read + written).sum(1).detach()
    return Memory(kept + written.mT @ content, usage, read)


def in_training_order(examples: Examples) -> Examples:
    """The labels in turn, 0, 1, 2, 0, 1, 2: the controller has only ever read them so."""
    y = examples.support_y
    earlier_alike = (y.unsqueeze(2) == y.unsqueeze(1)).tril().sum(2)  # [task, example]
    order = (earlier_alike * y.shape[1] + y).argsort(1)
    task = torch.arange(len(y), device=y.device).unsqueeze(1)
    return replace(examples, support_x=examples.support_x[task, order], support_y=y[task, order])


class Mann(Supervised[MannConfig]):
    Config = MannConfig

    def __init__(self, config: MannConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        if config.heads > config.slots:
            raise UsageError("agent.heads cannot be more than agent.slots")
        self.encoder = encoder(config, self.input_shape)
        shown = output_size(self.encoder, self.input_shape) + problem.action_size
        recalled = config.heads * config.slot_size
        self.controller = nn.LSTMCell(shown + recalled, config.controller)
        self.keys = nn.Linear(shown + config.controller, recalled)
        self.output = nn.Linear(config.controller + recalled, problem.action_size)
        self.gate = nn.Parameter(torch.full((config.heads, 1), -2.0))  # mostly fresh rows at first
        self.log_sharpness = nn.Parameter(torch.tensor(10.0).log())

    def step(
        self, shown: Tensor, recalled: Tensor, state: tuple[Tensor, Tensor], rows: Tensor
    ) -> tuple[tuple[Tensor, Tensor], Tensor, Tensor, Tensor]:
        """For [task, example, ...]: the LSTM's state, the keys, their weights, what they read."""
        inputs = torch.cat([shown, recalled.expand(-1, shown.shape[1], -1)], dim=-1).flatten(0, 1)
        state = self.controller(inputs, [s.repeat_interleave(shown.shape[1], 0) for s in state])
        hidden = state[0].unflatten(0, shown.shape[:2])
        keys = self.keys(torch.cat([shown, hidden], dim=-1)).tanh()
        keys = keys.view(len(rows), -1, self.config.slot_size)  # [task, example × head, slot size]
        weights = read_weights(rows, keys, self.log_sharpness.exp())
        return state, keys, weights, (weights @ rows).view(*shown.shape[:2], -1)

    def answer(self, examples: Examples) -> Tensor:  # [task, query, output]
        examples = in_training_order(examples) if self.problem.discrete else examples
        config, tasks, y = self.config, len(examples), examples.support_y
        support, query = (
            self.encoder(x.flatten(0, 1)).unflatten(0, x.shape[:2])
            for x in (examples.support_x, examples.query_x)
        )
        if self.problem.discrete:  # as loud as the rest of the input
            y = one_hot(y, self.problem.action_size) * support.shape[-1] ** 0.5
        zeros = support.new_zeros
        usage, read = zeros(tasks, config.slots), zeros(tasks, config.heads, config.slots)
        memory = Memory(zeros(tasks, config.slots, config.slot_size), usage, read)
        state = (zeros(tasks, config.controller), zeros(tasks, config.controller))
        recalled = zeros(tasks, 1, config.heads * config.slot_size)
        for shown in torch.cat([support, y.to(support.dtype)], dim=-1).split(1, dim=1):
            state, keys, read, recalled = self.step(shown, recalled, state, memory.rows)
            memory = write(memory, keys, self.gate, read, config.usage_decay)

        unlabelled = pad(query, (0, self.problem.action_size))
        (hidden, _), _, _, recalled = self.step(unlabelled, recalled, state, memory.rows)
        output: Tensor = self.output(torch.cat([hidden.view(*query.shape[:2], -1), recalled], -1))
        return output

    def loss(self, examples: Examples) -> Tensor:
        return losses(self.answer(examples), examples.query_y).mean(1)

    def outputs(self, examples: Examples, stages: int) -> Tensor:
        require_one_stage(stages)
        return self.answer(examples).unsqueeze(1)
