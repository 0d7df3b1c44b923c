"""Omniglot (Lake et al. 2015), from its two official archives."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from metarl.core.errors import UsageError
from metarl.core.spaces import Array
from metarl.tasks import Split

from .images import Classes, ImageClasses, images_under, is_image

SOURCE = "https://github.com/brendenlake/omniglot/tree/master/python"
SIZE = 28


@dataclass
class Omniglot(ImageClasses):
    """Training and validation share the background alphabets. The evaluation ones are the test."""

    rotations = 4

    def __post_init__(self) -> None:
        self.index((1, SIZE, SIZE))

    def find_splits(self) -> dict[Split, Classes]:
        validation, train = self.deal(self.characters("images_background"), [0.08])
        test = self.characters("images_evaluation")
        return {"train": train, "validation": validation, "test": test}

    def characters(self, part: str) -> Classes:
        unpacked, packed = Path(self.data, part), Path(self.data, f"{part}.zip")
        files: list[Path] | list[zipfile.Path]
        if self.data and packed.is_file():
            try:
                root = zipfile.Path(packed)
            except zipfile.BadZipFile:
                raise UsageError(f"{packed} is not a zip archive; get it from {SOURCE}") from None
            names = [name for name in root.root.namelist() if is_image(name.split("/"))]
            files = [zipfile.Path(root.root, name) for name in sorted(names)]
        elif self.data and unpacked.is_dir():  # some browsers unpack what they download
            files = images_under(unpacked)
        else:
            raise UsageError(
                f"{packed} is missing: download images_background.zip and images_evaluation.zip "
                f"from {SOURCE} into one folder, and name it with --tasks.data DIR"
            )
        classes: Classes = {}
        for file in files:
            alphabet, character = str(file).replace("\\", "/").split("/")[-3:-1]
            classes.setdefault(f"{alphabet}/{character}", []).append(file)
        return {name: files for name, files in classes.items() if "/character" in name}

    def convert(self, image: Image.Image) -> Array:
        small = image.convert("L").resize((SIZE, SIZE), Image.Resampling.LANCZOS)
        return np.asarray(ImageOps.invert(small))[None]  # ink is bright, so that padding is paper
