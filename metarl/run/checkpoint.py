"""Checkpoints: a learner's tensors, and how far its run has come."""

import json
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from metarl.core.errors import RunError, UsageError
from metarl.core.learner import optimisers_of
from metarl.core.replay import Block

from .migrations import renamed_tensors
from .tensor_files import read_tensors, tensors_to_bytes


@dataclass(frozen=True)
class Position:
    """How far a run has come."""

    iteration: int = 0
    steps: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0  # of the latest one
    unlogged: dict[str, tuple[float, int]] = field(default_factory=dict)  # sums and counts
    validations: int = 0
    best_score: list[float] | None = None
    best_wins: bool | None = None  # beyond the noise, over the last one validated, if that is known
    task_scores: list[list[float]] | None = None  # [measure, task], in the best checkpoint only
    replay_steps: tuple[int, int] = (0, 0)  # the span of steps that the replay store holds


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    position: Position
    trained: frozenset[str] = frozenset()  # the tensors that training moves
    unsaved_trials: tuple[Block, ...] = ()  # of the replay store; they go in files of their own

    @classmethod
    def of(cls, learner: nn.Module, position: Position) -> Self:
        """A snapshot, which later training does not change."""
        tensors = {f"model/{k}": v for k, v in learner.state_dict(keep_vars=True).items()}
        trained = {name for name, tensor in tensors.items() if tensor.requires_grad}
        for name, optimiser in optimisers_of(learner).items():
            for index, state in optimiser.state_dict()["state"].items():
                moments = {f"{name}/{index}/{key}": value for key, value in state.items()}
                tensors |= moments
                trained.update(moments)
        copies = {
            name: tensor.detach().clone(memory_format=torch.contiguous_format)
            for name, tensor in tensors.items()
        }
        if (store := getattr(learner, "replay_store", None)) is None:
            return cls(copies, position, frozenset(trained))
        position = replace(position, replay_steps=(store.end - store.capacity, store.end))
        return cls(copies, position, frozenset(trained), store.unsaved)

    def restore(self, learner: nn.Module) -> None:
        optimisers = optimisers_of(learner)
        wanted = [f"model/{name}" for name in learner.state_dict()] + [f"{n}/" for n in optimisers]
        tensors = renamed_tensors(self.tensors, wanted)
        try:
            learner.load_state_dict(_under("model", tensors))
        except RuntimeError as error:
            detail = str(error).splitlines()[1].strip()
            raise UsageError(f"the checkpoint does not fit these settings: {detail}") from None
        for name, optimiser in optimisers.items():
            state: dict[int, dict[str, Tensor]] = {}
            parameters = [p for group in optimiser.param_groups for p in group["params"]]
            for path, tensor in _under(name, tensors).items():
                index, key = path.split("/")
                # Fused optimisers assume that state is laid out in memory as its parameter is.
                parameter = parameters[int(index)]
                like = parameter if parameter.shape == tensor.shape and tensor.dim() else tensor
                state.setdefault(int(index), {})[key] = torch.empty_like(like).copy_(tensor)
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def to_bytes(self) -> bytes:
        tensors = {name: tensor.cpu() for name, tensor in self.tensors.items()}
        for name, tensor in tensors.items():
            # A constant, such as an attention mask, may be infinite on purpose.
            if tensor.isnan().any() or (name in self.trained and tensor.isinf().any()):
                raise RunError(f"{name} is not finite; the last good checkpoint is kept")
        return tensors_to_bytes(tensors, json.dumps(vars(self.position)))

    @classmethod
    def read(cls, path: Path) -> Self:
        tensors, position = read_tensors(path)
        known = {field.name for field in fields(Position)}
        stored = {name: value for name, value in json.loads(position).items() if name in known}
        return cls(tensors, Position(**stored))


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(f"{prefix}/"): tensor
        for name, tensor in tensors.items()
        if name.startswith(f"{prefix}/")
    }
