"""A replay store on disk. Each checkpoint adds one file, with the trials since the one before."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import torch

from metarl.core.replay import Block, ReplayStore

from .files import write_atomically
from .tensor_files import read_tensors, tensors_to_bytes

log = logging.getLogger("metarl")
LENGTHS = "trial lengths"


class ReplayFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def spans(self) -> list[tuple[int, int, Path]]:
        """Each file's first step, the step after its last, and its path, oldest first."""
        files = self.folder.glob("*.safetensors")
        named = ((re.fullmatch(r"(\d+)-(\d+)", file.stem), file) for file in files)
        return sorted((int(span[1]), int(span[2]), file) for span, file in named if span)

    def append(self, blocks: Sequence[Block]) -> None:
        """Those of these consecutive blocks that are not on disk yet."""
        saved = max((end for _, end, _ in self.spans()), default=0)
        if blocks := [block for block in blocks if block.start >= saved]:
            tensors = {k: torch.cat([block.steps[k] for block in blocks]) for k in blocks[0].steps}
            tensors[LENGTHS] = torch.cat([block.lengths for block in blocks])
            name = f"{blocks[0].start}-{blocks[-1].end}.safetensors"
            write_atomically(self.folder / name, tensors_to_bytes(tensors))

    def keep_only(self, start: int, end: int) -> None:
        """Delete files that lie before `start`, or that no checkpoint at `end` has heard of."""
        for _, file_end, file in self.spans():
            if not start < file_end <= end:
                file.unlink()

    def load(self, store: ReplayStore, end: int) -> None:
        """Fill the store as it was when it had been given `end` steps."""
        oldest, found = max(end - store.capacity, 0), 0
        for first, file_end, file in self.spans():
            if oldest < file_end <= end:
                steps, _ = read_tensors(file)
                store.put(Block(first, steps.pop(LENGTHS), steps))
                found += file_end - max(first, oldest)
        store.end = end
        if found < end - oldest:
            log.warning(
                f"{self.folder} has only {found:,} of the {end - oldest:,} steps that the run "
                "kept for replay, so it goes on from those."
            )
