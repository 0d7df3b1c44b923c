"""Which observations are images, and how their axes lie."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box


class Image(NamedTuple):
    shape: tuple[int, ...]  # as the environment gives it
    axes: tuple[int, ...]  # the order that puts its height and width first
    is_bytes: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def grid(self) -> tuple[int, int, int]:
        """Height, width and channels. A stack of frames counts as more channels."""
        height, width, *channels = (self.shape[axis] for axis in self.axes)
        return height, width, math.prod(channels)


def image_in(space: Space[Any]) -> Image | None:
    """A box with two neighbouring axes of at least 5, and channels. Without channels, 32."""
    if not isinstance(space, Box) or not 2 <= len(space.shape) <= 4:
        return None
    shape = space.shape
    pairs = [(axis, axis + 1) for axis in range(len(shape) - 1)]

    def likelihood(pair: tuple[int, int]) -> tuple[bool, int]:
        """Square sides win, since a small grid may have more channels than cells on a side."""
        height, width = (shape[axis] for axis in pair)
        return height == width >= 5, min(height, width)

    sides = max(pairs, key=likelihood)
    if min(shape[axis] for axis in sides) < (32 if len(shape) == 2 else 5):
        return None
    others = (axis for axis in range(len(shape)) if axis not in sides)
    return Image(shape, (*sides, *others), space.dtype == np.uint8)
