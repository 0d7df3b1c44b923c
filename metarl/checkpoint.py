"""Checkpoints: tensors and a little JSON in one safetensors file, so nothing is unpickled."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import Tensor, nn

from .errors import RunError, UsageError


@dataclass(frozen=True)
class Position:
    """How far a run has come."""

    iteration: int = 0
    steps: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0  # of the latest one
    history_rows: int = 0
    unlogged: dict[str, tuple[float, int]] = field(default_factory=dict)  # sums and counts
    best_score: list[float] | None = None


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    position: Position

    @classmethod
    def of(cls, learner: nn.Module, position: Position) -> Self:
        """A snapshot, which later training does not change."""
        tensors = {f"model/{name}": tensor for name, tensor in learner.state_dict().items()}
        for name, optimiser in _optimisers(learner).items():
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{name}/{index}/{key}": value for key, value in state.items()}
        copies = {
            name: tensor.clone(memory_format=torch.contiguous_format)
            for name, tensor in tensors.items()
        }
        return cls(copies, position)

    def restore(self, learner: nn.Module) -> None:
        try:
            learner.load_state_dict(self._under("model"))
        except RuntimeError as error:
            detail = str(error).splitlines()[1].strip()
            raise UsageError(f"the checkpoint does not fit these settings: {detail}") from None
        for name, optimiser in _optimisers(learner).items():
            state: dict[int, dict[str, Tensor]] = {}
            parameters = [p for group in optimiser.param_groups for p in group["params"]]
            for path, tensor in self._under(name).items():
                index, key = path.split("/")
                # Fused optimisers assume that state is laid out in memory as its parameter is.
                parameter = parameters[int(index)]
                like = parameter if parameter.shape == tensor.shape and tensor.dim() else tensor
                state.setdefault(int(index), {})[key] = torch.empty_like(like).copy_(tensor)
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def to_bytes(self) -> bytes:
        tensors = {name: tensor.cpu() for name, tensor in self.tensors.items()}
        if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
            raise RunError(f"{broken[0]} is not finite; the last good checkpoint is kept")
        position = json.dumps(asdict(self.position))
        metadata = {"position": position, "sha256": _digest(tensors, position)}
        return safetensors.torch.save(tensors, metadata)

    @classmethod
    def read(cls, path: Path) -> Self:
        content = path.read_bytes()  # at once, since training may replace the file
        try:
            tensors = safetensors.torch.load(content)
            header_size = int.from_bytes(content[:8], "little")
            metadata = json.loads(content[8 : 8 + header_size])["__metadata__"]
            if metadata["sha256"] != _digest(tensors, metadata["position"]):
                raise ValueError("its checksum differs")
            return cls(tensors, Position(**json.loads(metadata["position"])))
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise UsageError(f"{path} is damaged: {error}") from None

    def _under(self, prefix: str) -> dict[str, Tensor]:
        return {
            name.removeprefix(f"{prefix}/"): tensor
            for name, tensor in self.tensors.items()
            if name.startswith(f"{prefix}/")
        }


def _optimisers(learner: nn.Module) -> dict[str, torch.optim.Optimizer]:
    attributes = vars(learner).items()
    return {name: value for name, value in attributes if isinstance(value, torch.optim.Optimizer)}


def _digest(tensors: dict[str, Tensor], position: str) -> str:
    digest = hashlib.sha256(position.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode() + tensor.flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
