"""`metarl report`: one self-contained page that compares runs."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from metarl.core.errors import UsageError
from metarl.reporting.groups import Run, gather
from metarl.reporting.page import require_own_table, write_page
from metarl.run.files import PathLike
from metarl.run.run_dir import RunDir

from .evaluate import evaluate


def report(runs: PathLike | Iterable[PathLike], out: PathLike = "report.html") -> Path:
    """Write the page, and beside it the table as CSV and a folder of the figures."""
    page = Path(out)
    if page.suffix.lower() != ".html":
        raise UsageError(f"out cannot be {str(page)!r}: name an .html file")
    require_own_table(page)
    paths = [runs] if isinstance(runs, str | os.PathLike) else runs
    directories = {run.path.resolve(): run for path in paths for run in _runs_under(path)}
    write_page(gather([_scored(run) for run in directories.values()]), page)
    return page


def _runs_under(path: PathLike) -> Iterator[RunDir]:
    top = RunDir(path).path
    for directory in sorted(file.parent for file in top.rglob("run.json")) or [top]:
        yield RunDir.open(directory)


def _scored(directory: RunDir) -> Run:
    """With a test score, which is made now if it has none and its tasks can be found by name."""
    run = Run.read(directory)
    unconfirmed = any(result["own_tasks"] is None for result in run.elsewhere)
    if run.evaluation or unconfirmed or not run.trained_on.found_as:
        return run
    result = evaluate(directory.path, per_task=True)
    # The run's folder may be read-only, so its own score is not read back from there.
    return replace(run, evaluation=result) if result["own_tasks"] else Run.read(directory)
