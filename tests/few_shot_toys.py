"""Small image sets, and networks that a user might bring."""

import io
import zipfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn


def picture(character, drawing):
    """A pattern of blocks for each character, with a little noise for each drawing."""
    blocks = np.random.default_rng(character).integers(2, size=(4, 4)).repeat(4, 0).repeat(4, 1)
    noise = np.random.default_rng([character, drawing]).integers(60, size=blocks.shape)
    return Image.fromarray((190 * blocks + noise).astype(np.uint8))


def write_folder(folder, classes=range(25), images=4):
    for character in classes:
        Path(folder, f"class {character}").mkdir(parents=True)
        for drawing in range(images):
            picture(character, drawing).save(Path(folder, f"class {character}", f"{drawing}.png"))
    return {"data": str(folder), "size": 8, "ways": 3, "queries": 2}


def write_omniglot(folder):
    Path(folder).mkdir()
    for part, characters in (("background", range(12)), ("evaluation", range(12, 18))):
        with zipfile.ZipFile(Path(folder, f"images_{part}.zip"), "w") as archive:
            archive.writestr(f"__MACOSX/images_{part}/A/character01/._1.png", "not an image")
            archive.writestr(f"images_{part}/.DS_Store", "nor this")
            for character in characters:
                for drawing in range(4):
                    picture(character, drawing).save(content := io.BytesIO(), "png")
                    name = f"Alphabet{character // 3}/character{character % 3:02}/{drawing}.png"
                    archive.writestr(f"images_{part}/{name}", content.getvalue())
    return {"data": str(folder), "ways": 3, "queries": 2}


def smooth():
    return nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))


def normalised():
    return nn.Sequential(
        nn.Flatten(), nn.LazyLinear(6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3)
    )


class Awkward(nn.Module):
    """Recurrent, random, partly frozen, partly unused, and branching on a value."""

    def __init__(self):
        super().__init__()
        self.cell, self.drop = nn.GRU(1, 4, batch_first=True), nn.Dropout(0.2)
        self.frozen, self.unused = nn.Linear(4, 1).requires_grad_(False), nn.Linear(1, 1)

    def forward(self, x):
        scale = 1.0 if torch.isfinite(x).all() else 0.0
        return scale * self.frozen(self.drop(self.cell(torch.stack([x, -x], 1))[0][:, -1]))


instance = smooth()
