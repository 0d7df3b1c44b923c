"""Typed batches: dataclasses of tensors that are indexed, joined and moved as a whole."""

from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from typing import Any, Self

import torch
from torch import Tensor


def map_tensors[Tree](function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """The same nest of dataclasses, dicts and tuples, with `function` of the tensors in it."""
    first: Any = tree
    rest: Any = others
    if isinstance(first, Tensor):
        first = function(first, *rest)
    elif isinstance(first, dict):
        first = {k: map_tensors(function, v, *(x[k] for x in rest)) for k, v in first.items()}
    elif isinstance(first, tuple):
        first = tuple(map_tensors(function, *items) for items in zip(first, *rest, strict=True))
    elif is_dataclass(first):
        first = first.__class__(**map_tensors(function, vars(first), *map(vars, rest)))
    mapped: Tree = first
    return mapped


def concatenate[Tree](parts: Sequence[Tree]) -> Tree:
    """Along the first axis."""

    def join(*tensors: Tensor) -> Tensor:
        if tensors[0].dim() == 3 and tensors[0].stride(1) == 1:  # keep samples last in memory
            return torch.cat([tensor.mT for tensor in tensors]).mT
        return torch.cat(tensors)

    return parts[0] if len(parts) == 1 else map_tensors(join, *parts)


def to_device[Tree](tree: Tree, device: torch.device) -> Tree:
    """All of its tensors in one transfer, but for bytes, which would grow fourfold in it."""
    if device.type == "cpu":
        return tree
    tensors: list[Tensor] = []
    map_tensors(tensors.append, tree)
    tensors = [tensor for tensor in tensors if tensor.dtype != torch.uint8]
    flat = torch.cat([tensor.flatten().float() for tensor in tensors]).to(device)
    moved = iter(flat.split([tensor.numel() for tensor in tensors]))

    def arrived(tensor: Tensor) -> Tensor:
        if tensor.dtype == torch.uint8:
            return tensor.to(device)
        numbers: Tensor = next(moved)
        return numbers.view(tensor.shape).to(tensor.dtype)

    return map_tensors(arrived, tree)


class Batch:
    """A base for dataclasses whose tensors share their first axis, the row."""

    mask: Tensor  # [row, step], false in the padding

    @property
    def shape(self) -> tuple[int, int]:
        """Its rows, and the steps of a row that pass through a network together."""
        return self.mask.shape[0], self.mask.shape[-1]

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return map_tensors(function, self)

    def __getitem__(self, index: Any) -> Self:
        return self.map(lambda tensor: tensor[index])


def pack[Tree](tree: Tree, mask: Tensor) -> tuple[Tree, Tensor]:
    """From [task, episode, time, ...] to [task, step, ...], with zero padding moved to the end.

    Returns the new mask too.
    """
    mask = mask.flatten(1)
    if mask.all():
        return map_tensors(lambda tensor: tensor.flatten(1, 2), tree), mask
    counts = mask.sum(1, keepdim=True)
    packed_mask = torch.arange(max(int(counts.max()), 1)) < counts
    source, target = mask.flatten().nonzero()[:, 0], packed_mask.flatten().nonzero()[:, 0]

    def packed(tensor: Tensor) -> Tensor:
        rows = tensor.new_zeros(packed_mask.numel(), *tensor.shape[3:])
        rows.index_copy_(0, target, tensor.flatten(0, 2).index_select(0, source))
        return rows.view(*packed_mask.shape, *tensor.shape[3:])

    return map_tensors(packed, tree), packed_mask
