"""`metarl train` and `metarl resume`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from metarl.core.errors import UsageError, exit_is_failure
from metarl.core.learner import Learner
from metarl.run.files import PathLike
from metarl.run.run_dir import RunDir
from metarl.run.seed_folder import parse_seeds, seed_runs
from metarl.tasks import TaskDistribution
from metarl.training.callbacks import Callback, checked_callbacks
from metarl.training.loop import Watch
from metarl.training.progress import progress_display

from . import single_run
from .seeds import resume_seeds, train_seeds


@exit_is_failure()
def train(
    agent: str | type[Learner[Any]] | None = None,
    tasks: str | TaskDistribution | None = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    seeds: str | Iterable[int] | None = None,
    agent_options: Mapping[str, Any] | None = None,
    task_options: Mapping[str, Any] | None = None,
    ray: str | None = None,
    callbacks: Iterable[Callback] = (),
    **run_options: Any,
) -> Path:
    """Train an agent, and return the run's directory.

    `run_options` are `seed`, `steps`, `minutes`, `first_horizon`, `jobs`, `workers`, `device`,
    `validations`, `validation_tasks` and `start_from`. Arguments override the `config` file, which
    overrides any preset. Each of `callbacks` is called with the steps and the metrics of every
    logged point, and stops the run by returning True.

    With `seeds`, such as `range(5)` or "0-4", the directory holds a run for each.
    """
    callbacks = checked_callbacks(callbacks)
    settings = {"agent": agent_options, "tasks": task_options, **run_options}
    if seeds is not None:
        if run_options.get("seed") is not None:
            raise UsageError("seed and seeds both give the seeds; give only one")
        chosen = parse_seeds(seeds)
        return train_seeds(
            single_run.Plan.of(agent, tasks, config, settings), chosen, out, ray, callbacks
        )
    if out is not None:
        RunDir(out).require_empty()
    with _watched(callbacks) as watch:
        return single_run.start(
            single_run.Plan.of(agent, tasks, config, settings), out, ray, watch
        ).path


@exit_is_failure()
def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    tasks: TaskDistribution | None = None,
    workers: int | None = None,
    device: str | None = None,
    ray: str | None = None,
    callbacks: Iterable[Callback] = (),
) -> Path:
    """Continue a run, or each seed in a folder. `steps` or `minutes` is the new total budget."""
    callbacks = checked_callbacks(callbacks)
    changes = {"steps": steps, "minutes": minutes, "workers": workers, "device": device}
    if (RunDir(run).path / "study.json").exists():
        raise UsageError(f"{run} holds a study; the `metarl tune` command that began it resumes it")
    if runs := seed_runs(run):
        resume_seeds(runs, tasks, changes, ray, callbacks)
    else:
        with _watched(callbacks) as watch:
            single_run.go_on(RunDir.open(run), tasks, changes, ray, watch)
    return RunDir(run).path


@contextmanager
def _watched(callbacks: Sequence[Callback]) -> Iterator[Callable[[], Watch]]:
    """The progress bar appears only once training starts."""
    with ExitStack() as shown:
        yield lambda: Watch(shown.enter_context(progress_display())(""), callbacks)
