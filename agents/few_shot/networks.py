"""The encoder that every few-shot learner starts from, or the user's own network."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from metarl.core.options import Widths, option

from ..networks.users_own import output_size, users_module

Shape = tuple[int, ...]


@dataclass(frozen=True)
class EncoderConfig:
    hidden: Widths = option(
        (64, 64, 64, 64),
        "widths of the layers; for images, their channels",
        ((40, 40), (32, 32, 32, 32), (64, 64, 64), (64, 64, 64, 64)),
    )
    pooling: bool = option(True, "halve images by max-pooling; without it, by strides")
    network: str = option("", "module:attribute of a torch.nn.Module in place of those layers")


def encoder(config: EncoderConfig, shape: Shape, batch_norm: bool = False) -> nn.Module:
    """From [example, *shape] to [example, feature]."""
    if config.network:
        return users_module("agent.network", config.network)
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
    return network.to(memory_format=torch.channels_last)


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
