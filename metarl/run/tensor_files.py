"""Tensors and a little JSON in one safetensors file with a checksum, so nothing is unpickled."""

import hashlib
import json
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from metarl.core.errors import UsageError


def tensors_to_bytes(tensors: dict[str, Tensor], position: str = "") -> bytes:
    metadata = {"position": position, "sha256": _digest(tensors, position)}
    return safetensors.torch.save(tensors, metadata)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """The tensors, and the text that was stored with them."""
    content = path.read_bytes()  # at once, since training may replace the file
    try:
        tensors = safetensors.torch.load(content)
        header_size = int.from_bytes(content[:8], "little")
        metadata = json.loads(content[8 : 8 + header_size])["__metadata__"]
        if metadata["sha256"] != _digest(tensors, metadata["position"]):
            raise ValueError("its checksum differs")
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None
    return tensors, metadata["position"]


def _digest(tensors: dict[str, Tensor], position: str) -> str:
    digest = hashlib.sha256(position.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode() + tensor.flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
