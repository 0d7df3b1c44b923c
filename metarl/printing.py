"""What the commands print for people."""

import contextlib
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from . import registry
from .measures import MEASURES, measures_in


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
    from .config import resolve
    from .options import option_fields

    setup = resolve([{"agent": agent, "tasks": tasks}, {"tasks": task_options}])
    for section, owner in (("agent", setup.agent.config), ("tasks", setup.tasks)):
        rows = []
        for field in option_fields(owner):
            value = getattr(owner, field.name)
            shown = str(list(value) if isinstance(value, tuple) else value)
            flag = f"--{section}.{field.name.replace('_', '-')}"
            rows.append((flag, shown, field.metadata.get("help", "")))
        print(f"\n{section} options:")
        print_table(rows or [("none", "", "")])


def print_evaluation(result: Mapping[str, Any]) -> None:
    tasks = dict(result["distribution"])
    name, options = tasks.pop("name"), ", ".join(f"{k} {v}" for k, v in tasks.items())
    print(f"{result['agent']} on {name}" + (f" ({options})" if options else ""))
    measures = measures_in(result)
    main = MEASURES[measures[0]]
    noise = "last stage without noise, " if result["deterministic"] else "sampled actions, "
    print(
        f"{result['tasks']:,} {result['split']} tasks, {result['checkpoint']} checkpoint "
        f"({result['train_steps']:,} steps), {noise * ('return' in result)}95% intervals"
    )
    if not result["held_out"]:
        print("These tasks are not held out: training draws from the same ones.")
    rows = [(f"after {stage[main.seen]} {main.unit}", stage) for stage in result["curve"]]
    if len(rows) == 1:
        rows = [(result["agent"], result)]
    rows.append((main.chance, result["random"]))
    if len(result["classes"]) > 1:
        rows += result["classes"].items()
    cells = [(label, *(_cell(figures, name) for name in measures)) for label, figures in rows]
    print()
    print_table([("", *measures), *cells])
    if result.get("diverged_episodes"):
        print(f"\n{result['diverged_episodes']} episodes diverged. They count as failures.")


def _cell(figures: Mapping[str, Any], measure: str) -> str:
    value, interval = figures[measure], figures[f"{measure}_ci"]
    if value is None:
        return ""
    style = ".1%" if MEASURES[measure].fraction else ".4g" if abs(value) < 1000 else ".0f"
    bounds = f"  [{interval[0]:{style}}, {interval[1]:{style}}]" if interval else ""
    return format(value, style) + bounds
