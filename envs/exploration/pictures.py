"""Frames for `metarl video`."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from metarl.core.spaces import Array

SIZE = 320
PAPER, LINE, AGENT, TRAIL, GOAL, HINT = (
    "#f6f8fa",
    "#d0d7de",
    "#0969da",
    "#80ccff",
    "#2da44e",
    "#e3b341",
)
Cell = tuple[int, int]


def cell_corners(cells: Sequence[Cell]) -> Array:
    """The left, top, right and bottom of each (x, y) cell in a picture, with y upwards."""
    low, high = np.min(cells, axis=0), np.max(cells, axis=0)
    side = (SIZE - 16) / (high - low + 1).max()
    centres = SIZE / 2 + side * (np.array(cells) - (low + high) / 2) * (1, -1)
    return np.hstack([centres - side / 2, centres + side / 2])


def grid_picture(cells: Iterable[Cell], colours: Mapping[Cell, str], agent: Cell) -> Array:
    """Some of the cells are coloured, and the agent is a dot."""
    cells = list(cells)
    image = Image.new("RGB", (SIZE, SIZE), "white")
    pen = ImageDraw.Draw(image)
    for cell, (left, top, right, bottom) in zip(cells, cell_corners(cells), strict=True):
        pen.rectangle((left, top, right, bottom), colours.get(cell, PAPER), LINE)
        if cell == agent:
            pen.circle(((left + right) / 2, (top + bottom) / 2), (right - left) / 4, AGENT)
    return np.asarray(image)
