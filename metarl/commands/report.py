"""`metarl report`: one self-contained page that compares runs."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from metarl.core.errors import UsageError
from metarl.core.options import convert
from metarl.reporting.groups import Run, gather, in_sweeps
from metarl.reporting.page import require_own_tables, write_page
from metarl.run.files import PathLike
from metarl.run.run_dir import RunDir, Which
from metarl.tasks import Split, TaskDistribution

from .evaluate import evaluate

log = logging.getLogger("metarl")


def report(
    runs: PathLike | Iterable[PathLike],
    out: PathLike = "report.html",
    *,
    split: Literal["validation", "test"] | None = None,
    checkpoint: Which | None = None,
    labels: Mapping[Any, str] | None = None,
    tasks: TaskDistribution | None = None,
) -> Path:
    """Write the page, and beside it the table as CSV and LaTeX, and a folder of the figures.

    A sweep is scored on validation tasks and all else on test tasks, unless `split` is given.
    `labels` names the runs in each folder. `tasks` is the object that they were trained on, if any.
    """
    page = Path(out)
    if page.suffix.lower() != ".html":
        raise UsageError(f"out cannot be {str(page)!r}: name an .html file")
    if split is not None:
        split = convert("split", split, Literal["validation", "test"])
    require_own_tables(page)
    paths = [runs] if isinstance(runs, str | os.PathLike) else runs
    directories = {run.path.resolve(): run for path in paths for run in _runs_under(path)}
    named = _labels(directories, labels or {})
    found = [Run.read(run, "test", checkpoint, named[path]) for path, run in directories.items()]
    sweeps = in_sweeps(found)

    def scored(run: Run) -> Run:
        chosen: Split = split or ("validation" if run.path in sweeps else "test")
        return _scored(run, chosen, checkpoint, tasks)

    write_page(gather(list(map(scored, found))), page)
    return page


def _runs_under(path: PathLike) -> Iterator[RunDir]:
    top = RunDir(path).path
    runs = list(map(RunDir.open, sorted(file.parent for file in top.rglob("run.json")) or [top]))
    begun = [run for run in runs if run.has_checkpoint() or run.has_progress()] or runs
    for run in runs:
        if run not in begun:
            log.warning(f"{run.path} has not begun, and is left out.")
    yield from begun


def _labels(runs: Iterable[Path], labels: Mapping[Any, str]) -> dict[Path, str]:
    """The label of the innermost folder counts."""
    found = dict.fromkeys(runs, "")
    folders = {Path(given).expanduser().resolve(): given for given in labels}
    for folder in sorted(folders):
        inside = [run for run in found if run.is_relative_to(folder)]
        if not inside:
            raise UsageError(f"a label is for {folders[folder]}, which holds none of these runs")
        found |= dict.fromkeys(inside, convert("label", labels[folders[folder]], str))
    return found


def _scored(
    run: Run, split: Split, checkpoint: Which | None, tasks: TaskDistribution | None
) -> Run:
    """With a score, which is made now if it has none and its tasks are at hand."""
    directory = RunDir(run.path)
    run = run if split == run.split else Run.read(directory, split, checkpoint, run.label)
    unconfirmed = any(result["own_tasks"] is None for result in run.elsewhere)
    if run.evaluation or unconfirmed or not (run.trained_on.found_as or tasks):
        return run
    given = None if run.trained_on.found_as else tasks
    result = evaluate(run.path, tasks=given, split=split, checkpoint=checkpoint, per_task=True)
    # The run's folder may be read-only, so its own score is not read back from there.
    if result["own_tasks"]:
        return replace(run, evaluation=result)
    return Run.read(directory, split, checkpoint, run.label)
