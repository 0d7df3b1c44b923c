"""Memories: what a policy carries from one step of a trial to the next."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from metarl.core.episodes import State
from metarl.core.errors import UsageError, located

from ..compute import kernels
from .mlp import Mlp


class Memory(nn.Module):
    """Subclasses define `initial_state`, and `step` or `forward`. Each can stand in for the other.

    A state is a dict of tensors, each [row, ...] and of a fixed shape.
    """

    def initial_state(self, rows: int) -> State:
        raise NotImplementedError

    def step(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        """For acting: from [row, input] to [row, output], and the new state."""
        outputs, state = self.forward(inputs.unsqueeze(1), state)
        return outputs[:, 0], state

    def forward(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        """For learning: from [row, time, input] to [row, time, output], and the last state."""
        outputs = []
        for at_one_time in inputs.unbind(1):
            output, state = self.step(at_one_time, state)
            outputs.append(output)
        return torch.stack(outputs, dim=1), state


class Lstm(Memory):
    def __init__(self, inputs: int, width: int, memory_steps: int = 0) -> None:
        super().__init__()
        self.layer = nn.LSTM(inputs, width, batch_first=True)
        _start_by_remembering(self.layer, memory_steps)

    def initial_state(self, rows: int) -> State:
        return {name: torch.zeros(rows, self.layer.hidden_size) for name in ("hidden", "cell")}

    def step(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, cell = kernels.lstm_step(self.layer, inputs, state["hidden"], state["cell"])
        return hidden, {"hidden": hidden, "cell": cell}

    def forward(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        outputs, (hidden, cell) = self.layer(inputs, (state["hidden"][None], state["cell"][None]))
        return outputs, {"hidden": hidden[0], "cell": cell[0]}


class Gru(Memory):
    def __init__(self, inputs: int, width: int, memory_steps: int = 0) -> None:
        super().__init__()
        self.layer = nn.GRU(inputs, width, batch_first=True)
        _start_by_remembering(self.layer, memory_steps)

    def initial_state(self, rows: int) -> State:
        return {"hidden": torch.zeros(rows, self.layer.hidden_size)}

    def forward(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        outputs, hidden = kernels.gru(self.layer, inputs, state["hidden"])
        return outputs, {"hidden": hidden}


class RunningMax(Memory):
    """The largest value so far of each unit of the embedded steps, which never fades.

    It ignores the order of steps (Beck et al. 2024).
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))
        self.width = width

    def initial_state(self, rows: int) -> State:
        return {"largest": torch.full((rows, self.width), -1.0)}

    def step(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        largest = torch.maximum(self.embed(inputs).tanh(), state["largest"])
        return largest, {"largest": largest}

    def forward(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        so_far = self.embed(inputs).tanh().cummax(1).values
        largest = torch.maximum(so_far, state["largest"].unsqueeze(1))
        return largest, {"largest": largest[:, -1]}


class RunningMean(Memory):
    """The mean so far of the embedded steps. It ignores their order, and needs no loop to learn."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.embed, self.width = Mlp([inputs, width, width], activation="relu"), width

    def initial_state(self, rows: int) -> State:
        return {"total": torch.zeros(rows, self.width), "count": torch.zeros(rows, 1)}

    def step(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        total, count = state["total"] + self.embed(inputs), state["count"] + 1
        return total / count, {"total": total, "count": count}

    def forward(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        total = state["total"].unsqueeze(1) + self.embed(inputs).cumsum(1)
        count = state["count"] + torch.arange(1, inputs.shape[1] + 1, device=inputs.device)
        return total / count.unsqueeze(-1), {"total": total[:, -1], "count": count[:, -1:]}


class NoMemory(Memory):
    def initial_state(self, rows: int) -> State:
        return {}

    def forward(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        return inputs[..., :0], state


class Beside(Memory):
    """Memories that read the same inputs, and whose states have different names."""

    def __init__(self, *memories: Memory) -> None:
        super().__init__()
        self.memories: Any = nn.ModuleList(memories)

    def initial_state(self, rows: int) -> State:
        return {k: v for memory in self.memories for k, v in memory.initial_state(rows).items()}

    def step(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        return self._joined([memory.step(inputs, state) for memory in self.memories])

    def forward(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        return self._joined([memory(inputs, state) for memory in self.memories])

    @staticmethod
    def _joined(parts: list[tuple[Tensor, State]]) -> tuple[Tensor, State]:
        outputs = torch.cat([output for output, _ in parts], dim=-1)
        return outputs, {k: v for _, state in parts for k, v in state.items()}


class Attention(Memory):
    """One layer of causal attention over the last `context` steps, whose keys and values it caches.

    Each head but one prefers recent steps, at a rate of its own (Press et al. 2022).
    """

    slopes: Tensor

    def __init__(self, inputs: int, width: int, context: int) -> None:
        super().__init__()
        self.width, self.context, heads = width, context, math.gcd(width, 4)
        self.embed = nn.Sequential(nn.Linear(inputs, width), nn.ReLU())
        self.project = nn.Linear(width, 3 * width)
        self.register_buffer("slopes", torch.tensor([0, 1 / 4, 1 / 32, 1 / 256][:heads]), False)

    def initial_state(self, rows: int) -> State:
        cache = torch.zeros(rows, self.context - 1, 2 * self.width)  # oldest first
        return {"cache": cache, "steps": torch.zeros(rows, 1, 1)}

    def forward(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        time = inputs.shape[1]
        query, new = self.project(self.embed(inputs)).split([self.width, 2 * self.width], dim=-1)
        cache = torch.cat([state["cache"], new], dim=1)
        query, key, value = (  # each [row, head, step, unit]
            x.unflatten(-1, (len(self.slopes), -1)).transpose(1, 2)
            for x in (query, *cache.chunk(2, -1))
        )
        when = torch.arange(1 - self.context, time, device=inputs.device)  # 0 is the first input
        age = when[-time:].unsqueeze(1) - when  # [time, step]
        visible = (age >= 0) & (age < self.context) & (when >= -state["steps"])  # [row, time, step]
        bias = (-self.slopes.view(-1, 1, 1) * age).where(visible.unsqueeze(1), -math.inf)
        attended = scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        state = {"cache": cache[:, time:], "steps": state["steps"] + time}
        return attended.transpose(1, 2).flatten(2), state


@torch.no_grad()
def _start_by_remembering(layer: nn.RNNBase, steps: int) -> None:
    """With `steps`, the units' time scales are spread up to that (Tallec and Ollivier 2018)."""
    # The second gate keeps the memory, in both cells. The LSTM's first one writes to it.
    write, keep, *_ = layer.get_parameter("bias_hh_l0").split(layer.hidden_size)
    if not steps:
        keep += 1
        return
    keep.copy_(torch.linspace(1, steps, layer.hidden_size).log())
    if isinstance(layer, nn.LSTM):
        write.copy_(-keep)


@torch.no_grad()
def checked_output_size(memory: nn.Module, inputs: int, name: str) -> int:
    """PPO would silently go wrong if a memory learned from other outputs than it acted on."""
    if not isinstance(memory, Memory):
        raise UsageError(f"{name} must be a subclass of metarl.agents.networks.Memory")
    sequence = torch.randn(2, 4, inputs)
    try:
        start = memory.initial_state(2)
        stepped, _ = Memory.forward(memory, sequence, memory.initial_state(2))
        first, middle = memory(sequence[:, :2], memory.initial_state(2))
        second, end = memory(sequence[:, 2:], middle)
        agree = torch.allclose(torch.cat([first, second], dim=1), stepped, atol=1e-4, rtol=1e-3)
    except RecursionError:
        raise UsageError(f"{name} must define step or forward") from None
    except Exception as error:
        raise UsageError(f"{name} cannot take {inputs} inputs: {located(error)}") from error
    if not agree:
        raise UsageError(f"{name} gives other outputs step by step than for a whole sequence")
    shapes = [{key: tuple(value.shape) for key, value in state.items()} for state in (start, end)]
    if shapes[0] != shapes[1] or any(shape[:1] != (2,) for shape in shapes[0].values()):
        raise UsageError(
            f"{name} must keep its state as [row, ...] tensors of fixed shapes, but for two rows "
            f"it went from {shapes[0]} to {shapes[1]}"
        )
    return stepped.shape[-1]
