"""Frames for `metarl video`."""

from collections.abc import Iterable, Mapping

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


def grid_picture(cells: Iterable[Cell], colours: Mapping[Cell, str], agent: Cell) -> Array:
    """These (x, y) cells, with y upwards. Some are coloured, and the agent is a dot."""
    corners = np.array(list(cells))
    low, high = corners.min(0), corners.max(0)
    side = (SIZE - 16) / (high - low + 1).max()
    image = Image.new("RGB", (SIZE, SIZE), "white")
    pen = ImageDraw.Draw(image)

    def centre(cell: Iterable[int]) -> tuple[float, float]:
        x, y = SIZE / 2 + side * (np.array(cell) - (low + high) / 2) * (1, -1)
        return x, y

    for cell in map(tuple, corners.tolist()):
        (x, y), half = centre(cell), side / 2
        pen.rectangle((x - half, y - half, x + half, y + half), colours.get(cell, PAPER), LINE)
    pen.circle(centre(agent), side / 4, AGENT)
    return np.asarray(image)
