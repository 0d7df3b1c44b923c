"""From an observation's images, which are bytes until here, to a few features of each."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from metarl.core.errors import UsageError
from metarl.core.images import Image
from metarl.core.problem import Problem

from .users_own import output_size, users_module, without_noise

FEATURES = 64  # of each image
SLICE = 256  # images that become floats at once
IMAGE_MODULE = "module:attribute of your own network for images"


def perceived_size(problem: Problem) -> int:
    """Of an observation's vector with its images' features."""
    return problem.observation_size + FEATURES * len(problem.images)


def convolutions(channels: int, height: int, width: int) -> nn.Sequential:
    """Large images are cut into patches and halved down to 8×8. Small grids keep every cell."""
    layers: list[nn.Module] = []
    side = max(height, width)

    def add(outputs: int, **geometry: Any) -> None:
        nonlocal channels
        layer = nn.Conv2d(channels, outputs, **geometry)
        nn.init.kaiming_uniform_(layer.weight)
        nn.init.zeros_(layer.get_parameter("bias"))
        layers.extend([layer, nn.ReLU()])
        channels = outputs

    if side <= 8:
        add(16, kernel_size=2)
        add(16, kernel_size=2)
    if side >= 48:
        add(16, kernel_size=4, stride=4, padding=[(-n % 4 + 1) // 2 for n in (height, width)])
        side = -(-side // 4)
    while side > 8:
        add(32 if layers else 16, kernel_size=3, stride=2, padding=1)
        side = -(-side // 2)
    return nn.Sequential(*layers, nn.Flatten())


class OneImage(nn.Module):
    shift: Tensor  # [channel]
    scale: Tensor  # [channel]

    def __init__(self, image: Image, module: str) -> None:
        super().__init__()
        self.image, (height, width, channels) = image, image.grid
        shape = (channels, height, width)
        self.body = (
            users_module("agent.image_module", module, *shape) if module else convolutions(*shape)
        )
        self.output = nn.Linear(output_size(self.body, shape, "agent.image_module"), FEATURES)
        without_noise(self.body)
        self.register_buffer("shift", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def grid(self, pixels: Tensor) -> Tensor:
        """From [row, pixel] to [row, height, width, channel]."""
        shaped: Tensor = pixels.unflatten(1, self.image.shape).permute(
            0, *(1 + a for a in self.image.axes)
        )
        return shaped.reshape(len(pixels), *self.image.grid)

    def forward(self, pixels: Tensor) -> Tensor:
        # Whole rows of the image at a time, since a short last axis vectorises badly.
        width = self.image.grid[1]
        rows = self.grid(pixels).flatten(2).to(self.shift.dtype, copy=True)
        rows = rows.sub_(self.shift.repeat(width)).div_(self.scale.repeat(width))
        features: Tensor = self.output(
            self.body(rows.unflatten(2, (width, -1)).permute(0, 3, 1, 2))
        )
        return features.tanh()

    def fit(self, pixels: Tensor) -> None:
        """Standard units, unless a rare value, such as a dot on black, would then be beyond ±5."""
        values = self.grid(pixels).flatten(0, 2).float()
        mean = values.mean(0)
        reach = torch.maximum(values.amax(0) - mean, mean - values.amin(0))
        scale = torch.maximum(values.std(0, correction=0), reach / 5)
        varies = values.amax(0) > values.amin(0)
        self.shift.copy_(mean)
        self.scale.copy_(scale.where(varies, scale.max() if varies.any() else mean.abs() + 1))


class ImageEncoder(nn.Module):
    """From [..., pixel] to [..., feature]. Its scales are fitted once, to the first batch."""

    fitted: Tensor

    def __init__(self, images: Sequence[Image], module: str = "") -> None:
        super().__init__()
        self.sizes = [image.size for image in images]
        self.encoders: Any = nn.ModuleList(OneImage(image, module) for image in images)
        self.register_buffer("fitted", torch.tensor(False))

    def forward(self, pixels: Tensor) -> Tensor:
        by_image = zip(self.encoders, pixels.flatten(0, -2).split(self.sizes, dim=1), strict=True)
        features = [torch.cat(list(map(encode, rows.split(SLICE)))) for encode, rows in by_image]
        return torch.cat(features, dim=1).view(*pixels.shape[:-1], -1)

    @torch.no_grad()
    def fit(self, pixels: Tensor | None, mask: Tensor) -> None:
        """`mask` is [..., time]. A last observation beyond it is left out."""
        if pixels is None or self.fitted:
            return
        real = mask.nonzero()
        chosen = real[torch.linspace(0, len(real) - 1, min(len(real), 2 * SLICE)).long()]
        rows = pixels[tuple(chosen.T)]
        for encoder, image in zip(self.encoders, rows.split(self.sizes, dim=1), strict=True):
            encoder.fit(image)
        self.fitted.fill_(True)


def image_encoder(problem: Problem, module: str = "") -> ImageEncoder | None:
    if module and not problem.images:
        raise UsageError("agent.image_module needs observations with images")
    return ImageEncoder(problem.images, module) if problem.images else None


def with_features(vector: Tensor, pixels: Tensor | None, encoder: ImageEncoder | None) -> Tensor:
    if encoder is None:
        return vector
    return torch.cat([vector, encoder(pixels)], dim=-1)
