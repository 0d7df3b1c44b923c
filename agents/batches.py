"""Moving a batch to the learner."""

from collections.abc import Mapping

import torch
from torch import Tensor

Batch = dict[str, Tensor]


def to_device(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """All of them in one transfer."""
    if device.type == "cpu":
        return dict(tensors)
    flat = torch.cat([tensor.flatten().float() for tensor in tensors.values()]).to(device)
    pieces = flat.split([tensor.numel() for tensor in tensors.values()])
    return {
        name: piece.view(tensor.shape).to(tensor.dtype)
        for (name, tensor), piece in zip(tensors.items(), pieces, strict=True)
    }


def pack(tensors: Mapping[str, Tensor], mask: Tensor) -> dict[str, Tensor]:
    """From [task, episode, time, ...] to [task, step, ...], with the padding moved to the end.

    The result includes the new `mask`, and its padding is zero.
    """
    mask = mask.flatten(1)
    flat = {name: tensor.flatten(1, 2) for name, tensor in tensors.items()}
    if mask.all():
        return flat | {"mask": mask}
    counts = mask.sum(1, keepdim=True)
    packed_mask = torch.arange(max(int(counts.max()), 1)) < counts
    source, target = mask.flatten().nonzero()[:, 0], packed_mask.flatten().nonzero()[:, 0]
    packed = {"mask": packed_mask}
    for name, tensor in flat.items():
        rows = tensor.new_zeros(packed_mask.numel(), *tensor.shape[2:])
        rows.index_copy_(0, target, tensor.flatten(0, 1).index_select(0, source))
        packed[name] = rows.unflatten(0, packed_mask.shape)
    return packed
