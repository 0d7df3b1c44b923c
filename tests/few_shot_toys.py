"""Small image sets, and networks that a user might bring."""

import io
import warnings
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


def write_omniglot(folder, drawings=4, background=12):
    Path(folder).mkdir(parents=True)
    for part, characters in (
        ("background", range(background)),
        ("evaluation", range(background, background + 6)),
    ):
        with zipfile.ZipFile(Path(folder, f"images_{part}.zip"), "w") as archive:
            archive.writestr(f"__MACOSX/images_{part}/A/character01/._1.png", "not an image")
            archive.writestr(f"images_{part}/.DS_Store", "nor this")
            for character in characters:
                for drawing in range(drawings):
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


def _around(*middle):
    return nn.Sequential(nn.Linear(1, 4), nn.Tanh(), *middle, nn.Tanh(), nn.Linear(4, 1))


def repeated():
    layer = nn.Linear(4, 4)
    return _around(layer, nn.Tanh(), layer)


def tied():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    return _around(first, nn.Tanh(), second)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.MultiheadAttention(2, 1, batch_first=True)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(2))

    def forward(self, x):
        x = x.view(-1, 2, 2)
        return self.attend(x, x, x, attn_mask=self.mask, need_weights=False)[0].flatten(1)


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(torch.stack([x, -x]))[0][-1]


attention = _around(Masked())
lstm = _around(Recurrent(4, 4))
weight_norm = _around(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)))
spectral_norm = _around(nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)))
hooked_spectral_norm = _around(nn.utils.spectral_norm(nn.Linear(4, 4)))
with warnings.catch_warnings(action="ignore"):  # it is deprecated, and still common
    hooked_weight_norm = _around(nn.utils.weight_norm(nn.Linear(4, 4)))
