"""What the commands print for people."""

import contextlib
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from . import registry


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
    noise = "last stage without noise" if result["deterministic"] else "sampled actions"
    print(
        f"{result['tasks']:,} {result['split']} tasks, {result['checkpoint']} checkpoint "
        f"({result['train_steps']:,} steps), {noise}, 95% intervals"
    )
    if not result["held_out"]:
        print("These tasks are not held out: training draws from the same ones.")
    rows = [(f"after {stage['episodes_seen']} episodes", stage) for stage in result["curve"]]
    if len(rows) == 1:
        rows = [(result["agent"], result)]
    rows.append(("random policy", result["random"]))
    if len(result["classes"]) > 1:
        rows += result["classes"].items()
    header = ("", "return", "" if result["success"] is None else "success")
    print()
    print_table([header, *((label, *_cells(figures)) for label, figures in rows)])
    if result["diverged_episodes"]:
        print(f"\n{result['diverged_episodes']} episodes diverged. They count as failures.")


def _cells(figures: Mapping[str, Any]) -> list[str]:
    cells = []
    for measure, style in (
        ("return", ".4g" if abs(figures["return"] or 0) < 1000 else ".0f"),
        ("success", ".1%"),
    ):
        value, interval = figures[measure], figures[f"{measure}_ci"]
        cell = "" if value is None else format(value, style)
        cells.append(
            cell + (f"  [{interval[0]:{style}}, {interval[1]:{style}}]" if interval else "")
        )
    return cells
