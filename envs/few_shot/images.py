"""N-way K-shot classification of images, where each split has classes of its own."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from msgspec import Meta
from numpy.random import Generator
from PIL import Image, ImageOps, TiffImagePlugin

from metarl.core.errors import UsageError
from metarl.core.options import Count, option
from metarl.core.spaces import Array
from metarl.few_shot import Examples, FewShotTasks
from metarl.tasks import Split, Task

Classes = dict[str, list[Any]]  # each one's files, in a folder or an archive
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")
SPLIT_FOLDERS: dict[str, Split] = {"train": "train", "test": "test"}
SPLIT_FOLDERS |= {"val": "validation", "valid": "validation", "validation": "validation"}


def is_stray(part: str) -> bool:
    """What operating systems and editors leave in folders and archives."""
    return part.startswith((".", "__MACOSX", "@eaDir"))


def is_image(parts: Sequence[str]) -> bool:
    return parts[-1].lower().endswith(SUFFIXES) and not any(map(is_stray, parts))


def images_under(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if is_image(path.relative_to(folder).parts))
    return sorted(path for path in found if not path.is_dir())


@dataclass
class ImageClasses(FewShotTasks):
    data: str = option("", "the folder that holds the images")
    ways: Annotated[int, Meta(ge=2)] = option(5, "classes in a task")
    shots: Count = option(1, "support examples for each class")
    queries: Count = option(5, "query examples for each class")

    rotations: ClassVar[int] = 1  # each quarter turn of a class is another class

    def index(self, shape: tuple[int, int, int]) -> None:
        self.observation_space, self.action_space = Box(0, 1, shape), Discrete(self.ways)
        self.horizon = self.ways * (self.shots + self.queries)
        # Absolute, so that the run can be resumed and scored from anywhere.
        self.data = self.data and str(Path(self.data).expanduser().resolve())
        self.splits = self.find_splits()
        self._pixels: dict[Split, list[Array]] = {}
        for classes in self.splits.values():
            for name, files in classes.items():
                if len(files) < self.shots + self.queries:
                    raise UsageError(
                        f"class {name} in {self.data} has {len(files)} images, fewer than "
                        f"tasks.shots + tasks.queries = {self.shots + self.queries}"
                    )
        for split, classes in self.splits.items():
            if len(classes) < self.ways:
                raise UsageError(
                    f"{self.data} gives the {split} split {len(classes)} classes, fewer than "
                    f"tasks.ways = {self.ways}; no class may be in two splits"
                )

    @abstractmethod
    def find_splits(self) -> dict[Split, Classes]: ...

    @abstractmethod
    def convert(self, image: Image.Image) -> Array:
        """[channel, row, column] bytes."""

    def deal(self, classes: Classes, shares: Iterable[float]) -> list[Classes]:
        """Parts of these shares, but of at least `ways` classes, and then what is left.

        Ordered by a hash, so that adding a class to the folder barely changes the splits.
        """
        order = sorted(
            classes, key=lambda n: hashlib.sha256(ascii((self.seed, n)).encode()).digest()
        )
        parts: list[list[str]] = []
        for share in shares:
            count = max(round(share * len(classes)), self.ways)
            parts, order = [*parts, order[:count]], order[count:]
        return [{name: classes[name] for name in sorted(part)} for part in [*parts, order]]

    def pixels(self, split: Split) -> list[Array]:
        """Each class's [image, channel, row, column] bytes, read when first needed."""
        if split not in self._pixels:
            classes = self.splits[split].values()
            self._pixels[split] = [np.stack([self.read(f) for f in files]) for files in classes]
        return self._pixels[split]

    def read(self, file: Any) -> Array:
        try:
            with file.open("rb") as stream, Image.open(stream) as image:
                return self.convert(image)
        except UsageError as error:
            raise UsageError(f"{file} {error}") from None
        except Exception as error:  # each format and archive has errors of its own
            raise UsageError(f"{file} is not a readable image ({type(error).__name__})") from None

    def prepare(self) -> None:
        for split in self.splits:
            self.pixels(split)

    def groups(self) -> Sequence[str]:
        turns = [f" turned {90 * turn}°" * (turn > 0) for turn in range(self.rotations)]
        return [name + turn for name in self.splits["train"] for turn in turns]

    def with_ways(self, ways: int) -> Self:
        wider = self.with_options({})
        wider.ways = min(ways, len(self.splits["train"]))
        return wider

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        classes, needed, tasks = list(self.splits[split].items()), self.shots + self.queries, []
        for _ in range(count):
            places = rng.choice(len(classes), self.ways, replace=False).tolist()
            names, files = zip(*(classes[place] for place in places), strict=True)
            task = {"split": split, "classes": list(names), "places": places}
            task["turns"] = rng.integers(self.rotations, size=self.ways).tolist()
            task["images"] = [rng.permutation(len(each))[:needed].tolist() for each in files]
            tasks.append(task)
        return tasks

    def examples(self, tasks: Sequence[Task]) -> Examples:
        def of_task(task: Task) -> list[Array]:
            pixels = self.pixels(task["split"])
            chosen = zip(task["places"], task["images"], task["turns"], strict=True)
            return [
                np.rot90(pixels[place][images], turns, (2, 3)) for place, images, turns in chosen
            ]

        x = torch.from_numpy(np.array(list(map(of_task, tasks)))).transpose(1, 2) / 255
        y = torch.arange(x.shape[2]).expand(x.shape[:3])  # [task, example, label]
        support_x, support_y = (each[:, : self.shots].flatten(1, 2) for each in (x, y))
        query_x, query_y = (each[:, self.shots :].flatten(1, 2) for each in (x, y))
        places, turns = (torch.tensor([task[key] for task in tasks]) for key in ("places", "turns"))
        return Examples(support_x, support_y, query_x, query_y, places * self.rotations + turns)


@dataclass
class Images(ImageClasses):
    """A subfolder for each class, or train, val and test folders that each hold such."""

    size: Annotated[int, Meta(ge=4, le=512)] = option(84, "images are cropped to this square")

    def __post_init__(self) -> None:
        self.index((3, self.size, self.size))

    def find_splits(self) -> dict[Split, Classes]:
        if not self.data or not Path(self.data).is_dir():
            raise UsageError(
                f"tasks.data cannot be {self.data!r}: give a folder with a subfolder for each class"
            )
        folders = _subfolders(Path(self.data))
        given = {
            SPLIT_FOLDERS[f.name.lower()]: f for f in folders if f.name.lower() in SPLIT_FOLDERS
        }
        splits = {split: _classes(_subfolders(folder)) for split, folder in given.items()}
        for needed in ("train", "test"):
            # With enough other folders, one named "train" is just a class, of trains.
            if any(splits.values()) and len(folders) < 3 * self.ways and not splits.get(needed):
                raise UsageError(
                    f"{self.data} has no {needed}/ folder with a subfolder of images for each "
                    "class; add one, or put the classes' folders directly in it"
                )
        if not (splits.get("train") and splits.get("test")):
            test, validation, train = self.deal(_classes(folders), [0.2, 0.16])
            return {"train": train, "validation": validation, "test": test}
        if "validation" not in splits:
            splits["validation"], splits["train"] = self.deal(splits["train"], [0.2])
        names = sorted(name for classes in splits.values() for name in classes)
        if shared := [name for name, following in pairwise(names) if name == following]:
            raise UsageError(f"class {shared[0]} is in two splits of {self.data}; keep it in one")
        return splits

    def convert(self, image: Image.Image) -> Array:
        signed = 2 in getattr(image, "tag_v2", {}).get(TiffImagePlugin.SAMPLEFORMAT, ())
        if signed or image.mode in ("F", "I"):
            raise UsageError(
                "holds float, signed or 32-bit pixels, which have no agreed white; "
                "save it with 8 or 16 unsigned bits"
            )
        image.draft("RGB", (self.size, self.size))  # a JPEG then decodes at a fraction of its size
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):  # Pillow would clip these to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        square = ImageOps.fit(image.convert("RGB"), (self.size, self.size))
        return np.asarray(square).transpose(2, 0, 1)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_stray(path.name))


def _classes(folders: Iterable[Path]) -> Classes:
    return {folder.name: files for folder in folders if (files := images_under(folder))}
