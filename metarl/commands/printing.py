"""What the commands print for people."""

import contextlib
import sys
import textwrap
from collections.abc import Mapping, Sequence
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

    from .train import new_experiment

    layers: Any = [{"agent": agent, "tasks": tasks}, {"tasks": task_options, "workers": 0}]
    with new_experiment(layers, None, ray=None) as (setup, _):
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


def print_evaluation(result: Mapping[str, Any]) -> None:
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
    if result["held_out"] is None:
        print(
            "Whether these tasks are held out is unknown: they cannot be compared with training's."
        )
    elif not result["held_out"]:
        print("These tasks are not held out: training draws from the same ones.")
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
