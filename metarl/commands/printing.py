"""What the commands print for people."""

import contextlib
import shlex
import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from metarl.reporting.measures import MEASURES, measure_named, measures_in
from metarl.run import registry


def output_to_stderr() -> contextlib.AbstractContextManager[Any]:
    return contextlib.redirect_stdout(sys.stderr)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  " + "   ".join(map(str.ljust, row, widths)).rstrip())


def print_list() -> None:
    print("Agents")
    print_table([(name, entry.summary) for name, entry in registry.AGENTS.items()])
    print("\nTask distributions")
    rows = [(name, entry.summary) for name, entry in registry.TASKS.items()]
    ml1 = [name for name, _ in rows if name.startswith("ml1-")]
    print_table([row for row in rows if row[0] not in ml1])
    print("\nMeta-World's ML1: one class, held-out goals")
    print(textwrap.indent(textwrap.fill(" ".join(ml1), 94, break_on_hyphens=False), "  "))
    for title, names in (
        ("learners", registry.FEW_SHOT_AGENTS),
        ("tasks", registry.FEW_SHOT_TASKS),
    ):
        print(f"\nFew-shot supervised {title}")
        print_table([(name, entry.summary) for name, entry in names.items()])
    print("\nTuned presets")
    print_table([(pair,) for pair in registry.available()["presets"]])


def print_options(agent: str, tasks: str, task_options: Mapping[str, Any]) -> None:
    """Each option of the pair, with the value that it would train with."""
    from metarl.core.options import option_fields

    from .single_run import Plan

    layers: Any = [{"agent": agent, "tasks": tasks}, {"tasks": task_options, "workers": 0}]
    with Plan(layers).opened(ray=None) as (setup, _):
        owners = {"agent": setup.agent.config, "tasks": setup.tasks}
    for section, owner in owners.items():
        rows = []
        for field in option_fields(owner):
            value = getattr(owner, field.name)
            shown = str(list(value) if isinstance(value, tuple) else value)
            flag = f"--{section}.{field.name.replace('_', '-')}"
            rows.append((flag, shown, field.metadata.get("help", "")))
        print(f"\n{section} options:")
        print_table(rows or [("none", "", "")])


def print_study(best: Path) -> None:
    print(best.read_text("utf-8", "replace"))
    print(f"Saved {best} and {best.with_name('study.html')}")
    print(f"Next: metarl train --config {shlex.quote(str(best))} --seeds 0-4")


def print_seeds(result: Mapping[str, Any]) -> None:
    runs, first = result["runs"], result["runs"][0]
    measures = measures_in(first) + first.get("metrics", [])
    print(
        f"{result['agent']} on {result['scored_on']}, {result['tasks']:,} {result['split']} tasks"
    )
    print("95% intervals are over tasks for each seed, and over seeds and tasks for the mean.")
    _print_whether_held_out(result)
    rows = [(f"seed {run['run_seed']} ({run['train_steps']:,} steps)", run) for run in runs]
    rows += [("mean", result), (MEASURES[measures[0]].chance, first["random"])]
    print()
    print_table([("", *measures), *((name, *(_cell(x, m) for m in measures)) for name, x in rows)])


def _print_whether_held_out(result: Mapping[str, Any]) -> None:
    if result["held_out"] is None:
        print(
            "Whether these tasks are held out is unknown: they cannot be compared with training's."
        )
    elif not result["held_out"]:
        print("These tasks are not held out: training draws from the same ones.")


def print_evaluation(result: Mapping[str, Any]) -> None:
    if "runs" in result:
        print_seeds(result)
        return
    options = ", ".join(f"{k} {v}" for k, v in result["distribution"].items() if k != "name")
    options = options.replace("seed ", "tasks.seed ", 1)
    title = f"{result['agent']} (run seed {result['run_seed']}) on {result['scored_on']}"
    print(title + (f" ({options})" if options else ""))
    measures = measures_in(result) + result.get("metrics", [])
    main = MEASURES[measures[0]]
    noise = "last stage without noise, " if result["deterministic"] else "sampled actions, "
    print(
        f"{result['tasks']:,} {result['split']} tasks, {result['checkpoint']} checkpoint "
        f"({result['train_steps']:,} steps), {noise * ('return' in result)}95% intervals over tasks"
    )
    if result["own_tasks"] is False:
        print(f"These are not the tasks that the run trained on, {result['trained_on']}.")
    _print_whether_held_out(result)
    if distinct := result["distinct_tasks"]:
        print(f"Only {distinct:,} of the tasks differ, so intervals say nothing of any others.")
    rows = [(f"after {stage[main.seen]} {main.unit}", stage) for stage in result["curve"]]
    if len(rows) == 1:
        rows = [(result["agent"], result)]
    if result.get("gain") is not None:
        gain = {"return": result["gain"], "return_ci": result["gain_ci"]}
        rows.append(("gain, paired by task", gain))
    rows.append((main.chance, result["random"]))
    if len(result["classes"]) > 1:
        rows += result["classes"].items()
    cells = [(label, *(_cell(figures, name) for name in measures)) for label, figures in rows]
    print()
    print_table([("", *measures), *cells])
    if result.get("diverged_episodes"):
        print(
            f"\n{result['diverged_episodes']} episodes diverged. They count as failures, and leave "
            "their stage without a return."
        )


def _cell(figures: Mapping[str, Any], measure: str) -> str:
    value, interval = figures.get(measure), figures.get(f"{measure}_ci")
    if value is None:
        return "diverged" if measure == "return" else ""
    style = ".1%" if measure_named(measure).fraction else ".4g" if abs(value) < 1000 else ".0f"
    bounds = f"  [{interval[0]:{style}}, {interval[1]:{style}}]" if interval else ""
    return format(value, style) + bounds
