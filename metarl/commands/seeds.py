"""`--seeds`: several runs that differ only in their seed, trained side by side."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from metarl.core.errors import RunError, UsageError
from metarl.core.hardware import share_of_cores, usable_cores
from metarl.run.files import PathLike
from metarl.run.run_dir import RunDir
from metarl.run.stored import stored_setup
from metarl.tasks import TaskDistribution
from metarl.training.callbacks import Callback, any_stops
from metarl.training.progress import Status, progress_display
from metarl.training.signals import stoppable

from .crew import Crew, Point, Shift, side_by_side
from .single_run import Plan, folder_words

MAX_TURNS = 4


def train_seeds(
    plan: Plan,
    seeds: Sequence[int],
    out: PathLike | None,
    ray: str | None,
    callbacks: Sequence[Callback],
) -> Path:
    """Every run is written before any trains, so that `resume` finds them all."""
    if out is not None:
        if RunDir(out).config_file.exists() or RunDir(out).path.is_file():
            raise UsageError(f"{out} is a run or a file; give a new directory for the seeds")
        for seed in seeds:
            RunDir(Path(out, f"seed{seed}")).require_empty()
    with stoppable(), closing(Crew(side_by_side(len(seeds)))) as crew:
        with share_of_cores(crew.cores_each):
            with plan.opened(ray) as (setup, experiment):
                fingerprint, sparse = experiment.fingerprint(), setup.agent.problem.sparse_rewards
            crew.brief(plan.tasks)
            folder = (RunDir.claim(*folder_words(setup)) if out is None else RunDir(out)).path
            runs = {seed: RunDir(folder / f"seed{seed}") for seed in seeds}
            for seed, run in runs.items():
                with run.writing():
                    plan.write(run, plan.setup(sparse, {"seed": seed}), fingerprint)
        _train_all(crew, runs, {}, ray, callbacks)
    return folder


def resume_seeds(
    runs: Mapping[int, RunDir],
    tasks: TaskDistribution | None,
    changes: Mapping[str, Any],
    ray: str | None,
    callbacks: Sequence[Callback],
) -> None:
    with stoppable(), closing(Crew(side_by_side(len(runs)))) as crew:
        stored_setup(next(iter(runs.values())), tasks, **changes)  # a mistake is named only once
        crew.brief(tasks)
        _train_all(crew, runs, changes, ray, callbacks)


def _train_all(
    crew: Crew,
    runs: Mapping[int, RunDir],
    changes: Mapping[str, Any],
    ray: str | None,
    callbacks: Sequence[Callback],
) -> None:
    """Runs take turns where that keeps all cores busy to the end, as with five on two cores."""
    turns = min(crew.size // math.gcd(len(runs), crew.size), MAX_TURNS)
    seed_of = {run.path: seed for seed, run in runs.items()}
    waiting, stopped, errors = deque((path, 1) for path in seed_of), set(), {}

    def fill() -> None:
        while waiting and crew.has_room:
            cores = max(usable_cores() // (len(waiting) + crew.at_work), crew.cores_each)
            path, turn = waiting.popleft()
            crew.assign(Shift(path, cores, turn / turns, changes, ray, bool(callbacks)))

    with progress_display() as add_row:
        rows = {seed: add_row(f"seed {seed}") for seed in runs}
        fill()
        for shift, news, reply in crew.events():
            seed = seed_of[shift.run]
            if isinstance(news, Status):
                rows[seed](news)
            elif isinstance(news, Point):
                if any_stops(callbacks, news.steps, news.metrics | {"seed": seed}):
                    stopped.add(seed)
                    reply.set_result(True)
            else:
                if news.error:
                    errors[seed] = news.error
                elif shift.until < 1 and seed not in stopped:
                    waiting.append((shift.run, round(shift.until * turns) + 1))
                fill()
    if errors:
        first, failed = min(errors), ", ".join(map(str, sorted(errors)))
        raise RunError(
            f"{len(errors)} of the {len(runs)} seeds in {runs[first].path.parent} failed "
            f"({failed}), and any others finished. Seed {first}: {errors[first]}"
        )
