"""The progress bar. It shows only on a terminal or in a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

Show = Callable[[float, str, float, float], None]  # progress, headline, steps/s, seconds left


@contextmanager
def progress_bar() -> Iterator[Show]:
    console = Console(stderr=True)
    columns = (BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
    visible = console.file.isatty() or console.is_jupyter
    with Progress(*columns, console=console, disable=not visible, refresh_per_second=2) as bar:
        task = bar.add_task("starting", total=1)

        def show(progress: float, headline: str, speed: float, seconds_left: float) -> None:
            left = timedelta(seconds=round(seconds_left))
            text = f"{headline}  {speed:,.0f} steps/s  {left} left"
            bar.update(task, completed=progress, description=text)

        yield show
