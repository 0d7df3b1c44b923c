"""The store of past trials that off-policy agents and VariBAD's autoencoder learn from."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

MAX_BYTES = 1_000_000_000  # of a store whose size is left to the defaults


@dataclass(frozen=True)
class Block:
    """Whole trials, end to end. A block never changes, so a checkpoint needs no copy of it."""

    start: int  # how many steps the store had been given before these
    lengths: Tensor  # [trial]
    steps: dict[str, Tensor]  # each [step, ...]

    @property
    def end(self) -> int:
        return self.start + int(self.lengths.sum())


class ReplayStore:
    """The latest whole trials that fit in `capacity` steps. It stays on the CPU."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.end = 0  # steps ever added; step i lies at i % capacity
        self.starts, self.lengths = np.zeros(0, np.int64), np.zeros(0, np.int64)  # each [trial]
        self.unsaved: tuple[Block, ...] = ()
        self._ring: dict[str, Tensor] = {}

    def __len__(self) -> int:
        return len(self.starts)

    def add(self, steps: dict[str, Tensor], mask: Tensor) -> None:
        """`steps` are each [trial, time, ...], and `mask` is false in the padding at the end."""
        lengths = mask.sum(1)
        block = Block(self.end, lengths[lengths > 0], {k: v[mask] for k, v in steps.items()})
        self.put(block)
        oldest = self.end - self.capacity
        self.unsaved = (*(kept for kept in self.unsaved if kept.end > oldest), block)

    def put(self, block: Block) -> None:
        self.end, lengths = block.end, block.lengths.numpy()
        places = torch.arange(block.start, self.end)[-self.capacity :] % self.capacity
        for name, values in block.steps.items():
            if name not in self._ring:  # its pages take memory only once they are written
                self._ring[name] = values.new_empty(self.capacity, *values.shape[1:])
            self._ring[name][places] = values[-self.capacity :]
        starts = np.append(self.starts, block.start + lengths.cumsum() - lengths)
        whole = starts >= self.end - self.capacity
        self.starts, self.lengths = starts[whole], np.append(self.lengths, lengths)[whole]

    def sample(self, count: int, rng: Generator) -> tuple[dict[str, Tensor], Tensor]:
        """Random trials, each [trial, time, ...], and their mask. Padding repeats the last step."""
        chosen = rng.integers(len(self), size=count)
        starts, lengths = self.starts[chosen, None], self.lengths[chosen, None]
        time = np.arange(lengths.max())
        places = torch.from_numpy((starts + np.minimum(time, lengths - 1)) % self.capacity)
        steps = {
            name: ring.index_select(0, places.flatten()).unflatten(0, places.shape)
            for name, ring in self._ring.items()
        }
        return steps, torch.from_numpy(time < lengths)
