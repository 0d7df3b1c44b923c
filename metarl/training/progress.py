"""A progress bar on a terminal or in a notebook, and elsewhere a plain line now and then."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import IO, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

FIRST_LINE_SECONDS, LINE_SECONDS = 5, 30


class Status(NamedTuple):
    progress: float
    steps: int
    headline: str
    speed: float  # in steps a second
    seconds_left: float

    @property
    def words(self) -> str:
        left = timedelta(seconds=round(self.seconds_left))
        return f"{self.headline}  {self.speed:,.0f} steps/s  {left} left"


Show = Callable[[Status], None]


@contextmanager
def progress_display() -> Iterator[Callable[[str], Show]]:
    """Gives a function that adds a row with this label, and returns what updates that row."""
    console = Console(stderr=True)
    if not (console.file.isatty() or console.is_jupyter):
        yield lambda label: PlainLines(console.file, label).show
        return
    label, words = (
        TextColumn(f"{{task.{name}}}", markup=False) for name in ("fields[label]", "description")
    )
    columns = (label, BarColumn(20), TaskProgressColumn(), words)
    with Progress(*columns, console=console, refresh_per_second=2) as bars:

        def add_row(label: str) -> Show:
            row = bars.add_task("starting", total=1, label=label)
            return lambda status: bars.update(
                row, completed=status.progress, description=status.words
            )

        yield add_row


class PlainLines:
    def __init__(self, file: IO[str], label: str) -> None:
        self.file, self.label, self.due = file, label, time.monotonic() + FIRST_LINE_SECONDS

    def show(self, status: Status) -> None:
        if status.progress >= 1 or time.monotonic() >= self.due:
            self.due = time.monotonic() + LINE_SECONDS
            line = f"{status.progress:4.0%}  {status.steps:,} steps  {status.words}"
            with suppress(OSError):  # a closed pipe or a full log must not end the run
                print(*filter(None, [self.label, line]), file=self.file, flush=True)
