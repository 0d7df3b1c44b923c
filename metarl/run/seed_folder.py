"""A folder of runs that differ in their seed: DIR/seed0, DIR/seed1 and so on."""

import re
from collections.abc import Iterable
from typing import Any

from metarl.core.errors import UsageError

from .files import PathLike
from .run_dir import RunDir

MAX_SEEDS = 1000


def parse_seeds(seeds: Any) -> list[int]:
    """From "0-4", "0,3,7" or "0-2,7", or from numbers."""
    several = isinstance(seeds, Iterable) and not isinstance(seeds, str)
    if not several and not isinstance(seeds, str):
        raise UsageError(f"seeds cannot be {seeds!r}: list them, as in range(5) or '0-4'")
    found: list[int] = []
    for part in map(str, seeds if several else re.split(r"\s*,\s*", seeds.strip(" ,[]"))):
        span = re.fullmatch(r"(\d{1,18})(?:\s*[-–]\s*(\d{1,18}))?", part)
        if not span or not (numbers := range(int(span[1]), int(span[2] or span[1]) + 1)):
            raise UsageError(f"seeds cannot hold {part!r}: write them as in 0-4 or 0,3,7")
        if len(found) + len(numbers) > MAX_SEEDS:
            raise UsageError(f"seeds cannot be more than {MAX_SEEDS:,}")
        found += numbers
    if not found or len(set(found)) < len(found):
        raise UsageError(f"seeds cannot be {seeds!r}: give at least one, and each only once")
    return found


def seed_runs(folder: PathLike) -> dict[int, RunDir]:
    """By seed, in order. A folder that is itself a run has none."""
    top = RunDir(folder)
    files = [] if top.config_file.exists() else top.path.glob("seed*/config.toml")
    named = ((re.fullmatch(r"seed(\d+)", file.parent.name), file.parent) for file in files)
    paths = {int(name[1]): path for name, path in named if name}
    return {seed: RunDir.open(paths[seed]) for seed in sorted(paths)}
