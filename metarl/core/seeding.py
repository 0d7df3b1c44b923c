"""Every random stream is named by a seed and a purpose, so none is shared and none is stored."""

import zlib

import numpy as np


def stream(seed: int, *purpose: int | str) -> np.random.Generator:
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
