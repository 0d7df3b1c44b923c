"""The encoder that every few-shot learner starts from, or the user's own network."""

import copy
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from metarl import registry
from metarl.errors import UsageError
from metarl.options import Widths, option

Shape = tuple[int, ...]


@dataclass(frozen=True)
class EncoderConfig:
    hidden: Widths = option((64, 64, 64, 64), "widths of the layers; for images, their channels")
    pooling: bool = option(True, "halve images by max-pooling; without it, by strides")
    network: str = option("", "module:attribute of a torch.nn.Module to use in their place")


def encoder(config: EncoderConfig, shape: Shape, batch_norm: bool = False) -> nn.Module:
    """From [example, *shape] to [example, feature]."""
    if config.network:
        return _users_own(config.network)
    layers: list[nn.Module] = []
    if len(shape) != 3:
        for inputs, outputs in pairwise([math.prod(shape), *config.hidden]):
            normalise = [nn.BatchNorm1d(outputs)] if batch_norm else []
            layers += [nn.Linear(inputs, outputs), *normalise, nn.ReLU()]
        return nn.Sequential(nn.Flatten(), *layers)

    side = min(shape[1:])
    for inputs, outputs in pairwise([shape[0], *config.hidden]):
        pool = config.pooling and side > 1
        side = side // 2 if pool else math.ceil(side / 2)
        layers += [
            nn.Conv2d(inputs, outputs, 3, stride=1 if pool else 2, padding=1),
            *([nn.MaxPool2d(2)] if pool else []),
            # One group normalises each example by itself, so no other can sway its prediction.
            nn.BatchNorm2d(outputs) if batch_norm else nn.GroupNorm(1, outputs),
            nn.ReLU(),
        ]
    network = nn.Sequential(*layers[:-1], nn.Flatten())
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def _users_own(name: str) -> nn.Module:
    found: Any = registry.find(name, "network", {}, "")
    try:
        network = copy.deepcopy(found) if isinstance(found, nn.Module) else found()
    except TypeError as error:
        raise UsageError(f"agent.network: {name} cannot be called as it is: {error}") from None
    if not isinstance(network, nn.Module):
        raise UsageError(f"agent.network: {name} is not a torch.nn.Module, and does not make one")
    return network


@torch.no_grad()
def output_size(network: nn.Module, shape: Shape) -> int:
    """Found by trying it, which also gives lazy layers their weights."""
    try:
        output = network.eval()(torch.zeros(2, *shape))
    except (RuntimeError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"agent.network cannot take inputs of {list(shape)}: {reason}") from None
    if not isinstance(output, Tensor) or output.dim() != 2:
        raise UsageError("agent.network must return one tensor, [example, output]")
    return output.shape[1]


def with_head(network: nn.Module, shape: Shape, outputs: int) -> nn.Sequential:
    """The head starts at zero: labels are shuffled for each task, so none deserves a head start."""
    head = nn.Linear(output_size(network, shape), outputs)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return nn.Sequential(network, head)


def shifted(images: Tensor, pixels: int) -> Tensor:
    """Each of [task, example, channel, row, column] moved at random, with zeros coming in."""
    flat = images.flatten(0, 1)
    rows, columns = flat.shape[2:]
    windows = nn.functional.pad(flat, [pixels] * 4).unfold(2, rows, 1).unfold(3, columns, 1)
    down, across = torch.randint(2 * pixels + 1, (2, len(flat))).to(flat.device)
    return windows[torch.arange(len(flat), device=flat.device), :, down, across].view(images.shape)
