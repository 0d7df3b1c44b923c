"""Running a study's trials: first the search, and then the leaders again on fresh seeds."""

import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from metarl.core.errors import RunError, UsageError
from metarl.run.config import Setup
from metarl.run.history import read_history
from metarl.run.run_dir import RunDir
from metarl.tasks.identity import Fingerprint
from metarl.training.progress import Show, Status, progress_display
from metarl.tuning.search import VALIDATIONS, Search
from metarl.tuning.space import Settings
from metarl.tuning.study import Trial, score_in, validation_figures

from .crew import Crew, Done, Point, Shift
from .single_run import Plan

LEADERS, FRESH_SEEDS = 2, (1, 2)
RERUNS = (1 + LEADERS) * len(FRESH_SEEDS)
PLANNED_TRIALS = 14  # a time limit is shared out as if among so many, and the reruns
TIMING_SHARE = 0.01  # of the minutes, to find how many steps a trial can have


@dataclass(frozen=True)
class Budget:
    minutes: float | None
    trials: int | None


@dataclass
class Trials:
    crew: Crew
    plan: Plan
    setup: Setup  # with the defaults
    fingerprint: Fingerprint | None
    search: Search
    folder: Path
    ray: str | None

    def __post_init__(self) -> None:
        self.study = self.search.study
        self._started = time.monotonic() - self.study.seconds

    def run(self, budget: Budget) -> None:
        self._save()
        if not self.study.trials:
            self._size_trials(budget)
        with progress_display() as add_row:
            show = add_row("study")
            self._work(lambda: self._next_search(budget), show, budget)
            self._work(self._next_rerun, show, budget)
            show(self._status(budget)._replace(progress=1, seconds_left=0))
        if all(trial.score is None for trial in self.study.trials):
            raise RunError(
                f"no trial has a score. The first: {self.study.trials[0].error or 'it diverged'}"
            )

    def _size_trials(self, budget: Budget) -> None:
        """Under a time limit, from the speed of the defaults while all cores are busy."""
        study, usual = self.study, self.setup.run.steps
        if budget.minutes is None or study.steps:
            study.steps = study.steps or usual
            if not study.steps:
                raise UsageError("a trial needs a budget in steps: give steps")
            return
        rounds = sum(
            math.ceil(n / self.crew.size) for n in (budget.trials or PLANNED_TRIALS, RERUNS)
        )
        timing = {"minutes": TIMING_SHARE * budget.minutes, "validations": 0}
        shutil.rmtree(self.folder / "timing", ignore_errors=True)
        runs = [RunDir(self.folder / "timing" / str(index)) for index in range(self.crew.size)]
        for run in runs:
            self._write(run, timing)
            self.crew.assign(Shift(run.path, self.crew.cores_each, ray=self.ray))
        for _, news, _ in self.crew.events():
            if isinstance(news, Done) and news.error:
                raise RunError(news.error)
        rows = read_history(runs[0].path)
        speed = median(row["time/steps_per_second"] for row in rows[1:] or rows)
        shutil.rmtree(self.folder / "timing")
        seconds = max(60 * budget.minutes - self._seconds, 30 * budget.minutes) / rounds
        study.steps = min(max(int(float(f"{0.75 * seconds * speed:.2g}")), 1), usual or 10**12)
        study.trial_minutes = 1.25 * seconds / 60  # slower settings get fewer steps

    def _next_search(self, budget: Budget) -> Trial | None:
        study, searched = self.study, self.study.searched
        if searched and (
            len(searched) >= (budget.trials or math.inf) or not self._has_time(budget)
        ):
            return None
        if (suggestion := self.search.next_settings()) is None:
            return None
        return Trial(len(study.trials), *suggestion)

    def _has_time(self, budget: Budget) -> bool:
        """For one more trial, and then the reruns."""
        if budget.minutes is None:
            return True
        taken = [trial.seconds for trial in self.study.searched if trial.state == "finished"]
        each = sum(taken) / len(taken) if taken else 0
        return self._seconds + each * (1 + math.ceil(RERUNS / self.crew.size)) < 60 * budget.minutes

    def _next_rerun(self) -> Trial | None:
        study, leaders = self.study, self.study.leaders(LEADERS)
        begun = {(trial.repeats, trial.seed) for trial in study.trials}
        for seed in FRESH_SEEDS:
            for trial in (study.trials[0], *leaders):
                if (trial.number, seed) not in begun:
                    return Trial(len(study.trials), trial.settings, "rerun", seed, trial.number)
        return None

    def _work(self, propose: Callable[[], Trial | None], show: Show, budget: Budget) -> None:
        waiting = [trial for trial in self.study.trials if trial.state == "running"]
        began: dict[int, float] = {}
        stopping: set[int] = set()

        def fill() -> None:
            while self.crew.has_room and (trial := waiting.pop(0) if waiting else propose()):
                began[trial.number] = time.monotonic() - trial.seconds
                self._start(trial)

        fill()
        for shift, news, reply in self.crew.events():
            trial = self.study.trials[int(shift.run.name)]
            trial.seconds = time.monotonic() - began[trial.number]
            if isinstance(news, Status):
                show(self._status(budget))
            elif isinstance(news, Point):
                if figures := validation_figures(news.metrics):
                    trial.curve.append(score_in(figures))
                    if self.search.should_stop(trial):
                        stopping.add(trial.number)
                        reply.set_result(True)
                    self._save()
            else:
                self._finish(trial, news, trial.number in stopping)
                fill()

    def _start(self, trial: Trial) -> None:
        study, run = self.study, self._run_of(trial)
        if trial.number == len(study.trials):
            study.trials.append(trial)
            study.portable.append(self.search.space.portable(trial.settings))
        budget = {"steps": study.steps, "minutes": study.trial_minutes, "seed": trial.seed}
        # A rerun is scored once, on other validation tasks than those that chose it.
        rerun = trial.repeats is not None
        scoring = {"split": "validation", "seed": 1} if rerun else None
        try:
            if not run.has_checkpoint():
                self._write(
                    run, budget | {"validations": 0 if rerun else VALIDATIONS}, trial.settings
                )
        except UsageError as error:  # each setting is sound, but they may not be together
            self._finish(trial, Done(str(error)), stopped=False)
            return
        trial.curve = self._curve_in(run)
        self._save()
        shift = Shift(run.path, self.crew.cores_each, ray=self.ray, reports_points=not rerun)
        self.crew.assign(replace(shift, then_score=scoring))

    def _finish(self, trial: Trial, done: Done, stopped: bool) -> None:
        trial.state = "failed" if done.error else "stopped" if stopped else "finished"
        trial.error = done.error
        if not done.error:
            trial.score = score_in(done.scores) if done.scores else trial.curve[-1]
        self._save()
        shutil.rmtree(self._run_of(trial).replay.folder, ignore_errors=True)

    def _curve_in(self, run: RunDir) -> list[float | None]:
        """Of a trial that was cut off, up to the checkpoint that it goes on from."""
        steps = run.load("latest").position.steps if run.has_checkpoint() else 0
        rows = (row for row in read_history(run.path) if row["steps"] <= steps)
        return [score_in(figures) for row in rows if (figures := validation_figures(row))]

    def _write(
        self, run: RunDir, options: dict[str, Any], settings: Settings | None = None
    ) -> None:
        sparse = self.setup.agent.problem.sparse_rewards
        setup = self.plan.setup(sparse, options, {"agent": settings})
        with run.writing():
            self.plan.write(run, setup, self.fingerprint)

    def _run_of(self, trial: Trial) -> RunDir:
        return RunDir(self.folder / "trials" / str(trial.number))

    def _status(self, budget: Budget) -> Status:
        ended = [trial for trial in self.study.trials if trial.state != "running"]
        by_trials = len(ended) / ((budget.trials or math.inf) + RERUNS)
        progress = min(max(by_trials, self._seconds / (60 * (budget.minutes or math.inf))), 0.99)
        scores = [trial.score for trial in self.study.searched if trial.score is not None]
        words = f"{len(ended)} trials" + (f"  best {max(scores):.4g}" if scores else "")
        steps = len(ended) * (self.study.steps or 0)
        left = self._seconds * (1 - progress) / progress if progress else 0
        return Status(progress, steps, words, steps / self._seconds, left)

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._started

    def _save(self) -> None:
        self.study.seconds = self._seconds
        self.study.save(self.folder)
