"""Tuned settings: one TOML file per agent, holding a list of `[[preset]]` tables.

A preset applies when its `on` pattern matches the distribution's name and the distribution has
the options in its `when` table. All that apply are layered, in the file's order.
"""

import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any


def _presets() -> dict[str, list[dict[str, Any]]]:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return {file.stem: tomllib.loads(file.read_text("utf-8"))["preset"] for file in files}


def layers_for(agent: str, tasks: str, task_options: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {key: value for key, value in preset.items() if key not in ("on", "when")}
        for preset in _presets().get(agent, [])
        if fnmatchcase(tasks, preset["on"])
        and preset.get("when", {}).items() <= task_options.items()
    ]


def tuned_pairs() -> list[str]:
    return [
        " ".join([agent, preset["on"], *(f"--tasks.{k} {v}" for k, v in when.items())])
        for agent, presets in _presets().items()
        for preset in presets
        for when in [preset.get("when", {})]
    ]
