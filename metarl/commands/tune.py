"""`metarl tune`."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import tomli_w

from metarl.core.errors import UsageError, exit_is_failure
from metarl.core.hardware import share_of_cores, usable_cores
from metarl.core.learner import Learner
from metarl.core.options import Count, Natural, Positive, convert
from metarl.run.config import AN_OBJECT, Setup, identity_in, merge
from metarl.run.files import PathLike, as_json, read_toml, write_atomically
from metarl.run.run_dir import RunDir
from metarl.tasks import TaskDistribution
from metarl.tasks.identity import Fingerprint, Identity
from metarl.training.signals import stoppable
from metarl.tuning import experience
from metarl.tuning.experience import Record
from metarl.tuning.page import write_page
from metarl.tuning.search import Search
from metarl.tuning.space import Space
from metarl.tuning.study import FILE, Study

from .crew import Crew, side_by_side
from .single_run import Plan, folder_words
from .trials import Budget, Trials

DEFAULT_MINUTES = 10
# Short trials favour short sight. With sparse rewards, a full run then never learns to explore.
DISCOUNTS = {"gamma", "gae_lambda"}


@exit_is_failure()
def tune(
    agent: str | type[Learner[Any]] | None = None,
    tasks: str | TaskDistribution | None = None,
    *,
    out: PathLike | None = None,
    minutes: float | None = None,
    trials: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    space: PathLike | Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    agent_options: Mapping[str, Any] | None = None,
    task_options: Mapping[str, Any] | None = None,
    earlier: PathLike | Iterable[PathLike] | None = None,
    cold: bool = False,
    ray: str | None = None,
) -> Path:
    """Search for the best settings on validation tasks, and return the path of best.toml.

    `minutes` and `trials` limit the whole study, and `steps` each trial. `space` narrows or extends
    the options' own ranges, and `agent_options` are not varied. `earlier` names studies to learn
    from, in place of those beside `out`. Calling it again with the same `out` resumes the study.
    """
    trials, steps = convert("trials", trials, Count | None), convert("steps", steps, Count | None)
    minutes = convert("minutes", minutes, Positive | None) or (None if trials else DEFAULT_MINUTES)
    budget, seed = Budget(minutes, trials), convert("seed", seed, Natural)
    plan = Plan.of(agent, tasks, config, {"agent": agent_options, "tasks": task_options})
    changes = _space_changes(space)
    if out is not None:
        _require_study_or_nothing(RunDir(out).path)
    with (
        stoppable(),
        closing(Crew(side_by_side(trials or usable_cores()))) as crew,
        share_of_cores(crew.cores_each),
    ):
        with plan.opened(ray) as (setup, experiment):
            fingerprint = experiment.fingerprint()
        problem, fixed = setup.agent.problem, merge(plan.layers[-1:])["agent"]
        if problem.sparse_rewards:
            fixed = fixed | dict.fromkeys(DISCOUNTS - changes.keys())
        varied = Space.of(
            setup.agent.config,
            fixed,
            changes,
            lambda settings: plan.setup(problem.sparse_rewards, {"agent": settings}),
        )
        if not varied:
            raise UsageError(f"{setup.agent_name} has no options to search; name some with space")
        crew.brief(plan.tasks)

        name, title = folder_words(setup)
        folder = RunDir.claim("tune", name, title) if out is None else RunDir(out)
        records = [] if cold else experience.shipped() + _earlier(earlier, folder.path)
        request = _request(setup, fingerprint, varied, steps)
        with folder.writing():
            study = Study(name, title, request, experience.meta_features(problem), steps)
            if (folder.path / FILE).exists():
                study = _resumed(folder.path, request)
            search = Search(study, varied, records, seed)
            Trials(crew, plan, setup, fingerprint, search, folder.path, ray).run(budget)
            write_page(search, folder.path / "study.html")
            return _write_best(folder.path / "best.toml", plan, setup, search, steps)


def _space_changes(space: PathLike | Mapping[str, Any] | None) -> dict[str, Any]:
    """Options may stand under [agent], as in a configuration file, or by themselves."""
    given = dict(space if isinstance(space, Mapping) else read_toml(Path(space)) if space else {})
    if isinstance(given.get("agent"), Mapping):
        given |= given.pop("agent")
    changes: dict[str, Any] = as_json({name.replace("-", "_"): x for name, x in given.items()})
    return changes


def _require_study_or_nothing(folder: Path) -> None:
    others = (entry for entry in folder.glob("*") if not entry.name.startswith("."))
    if folder.is_file() or (not (folder / FILE).exists() and any(others)):
        raise UsageError(f"{folder} is not empty, and holds no study; give a new directory")


def _request(
    setup: Setup, fingerprint: Fingerprint | None, space: Space, steps: int | None
) -> dict[str, Any]:
    settings = setup.to_layer()
    ranges = {name: dimension.extremes for name, dimension in space.items()}
    request = {
        part: settings.get(part) for part in ("agent", "tasks", "first_horizon", "start_from")
    }
    found = {"space": ranges, "steps": steps, "fingerprint": fingerprint and vars(fingerprint)}
    return dict(as_json(request | found))


def _resumed(folder: Path, request: dict[str, Any]) -> Study:
    study = Study.read(folder)

    def identity(given: dict[str, Any]) -> Identity:
        return identity_in(
            given["tasks"], given["fingerprint"] and Fingerprint(**given["fingerprint"])
        )

    differing = [k for k in request if k != "fingerprint" and request[k] != study.request.get(k)]
    if identity(request).compare(identity(study.request)).same is False:
        differing.append("tasks")
    if differing:
        raise UsageError(
            f"{folder} holds a study that differs in its {differing[0]}; repeat the command that "
            "began it, or give a new directory"
        )
    return study


def _earlier(given: PathLike | Iterable[PathLike] | None, own: Path) -> list[Record]:
    studies = []
    if given is None:
        for file in sorted(own.resolve().parent.glob(f"*/{FILE}")):
            with suppress(UsageError, OSError):  # no one asked for it, so it may be anything
                studies += [Study.read(file.parent)] * (file.parent != own.resolve())
    else:
        for folder in [given] if isinstance(given, str | os.PathLike) else given:
            if not (RunDir(folder).path / FILE).is_file():
                raise UsageError(f"{folder} is not a study: it has no {FILE}")
            studies.append(Study.read(RunDir(folder).path))
    records = []
    for study in studies:
        ended = [trial for trial in study.searched if trial.state != "running"]
        settings, scores = [study.portable[t.number] for t in ended], [t.score for t in ended]
        records.append(Record(study.agent, study.tasks, study.meta_features, settings, scores))
    return records


def _write_best(file: Path, plan: Plan, setup: Setup, search: Search, steps: int | None) -> Path:
    """What the caller gave, and the winner's settings. Its budget is the usual, unless given."""
    study, winner = search.study, search.study.winner()
    best = merge([*plan.layers, {"agent": winner.settings, "steps": steps}])
    best["tasks"] = setup.to_layer()["tasks"]
    if best["tasks"]["name"] == AN_OBJECT:
        del best["tasks"]
    means = {number: sum(x) / len(x) for number, x in study.fresh_scores().items()}
    comment = "No trial beat the defaults on each fresh seed, so these are the defaults."
    if winner.number:
        comment = (
            f"Trial {winner.number} scored {means[winner.number]:.4g} on fresh seeds, "
            f"and the defaults {means[0]:.4g}."
        )
    stated = as_json({key: value for key, value in best.items() if value is not None})
    text = f"# {comment}\n# Trials had up to {study.steps:,} steps.\n{tomli_w.dumps(stated)}"
    write_atomically(file, text.encode(errors="surrogateescape"))
    return file
