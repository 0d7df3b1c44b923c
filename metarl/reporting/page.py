"""The page, its table and the files beside it."""

import base64
import csv
import io
import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..errors import UsageError
from ..measures import MEASURES, measures_in
from ..run_dir import PathLike, write_atomically
from .figures import figures
from .groups import Group, gather
from .statistics import Estimate, bootstrap, interquartile_mean

COLUMNS = ["distribution", "agent", "runs", "tasks", "train_steps", "held_out"]


def report(runs: PathLike | Iterable[PathLike], out: PathLike = "report.html") -> Path:
    """Write the page, and beside it the table as CSV and a folder of the figures."""
    page = Path(out)
    if page.suffix.lower() != ".html":
        raise UsageError(f"out cannot be {str(page)!r}: name an .html file")
    gathered = gather([runs] if isinstance(runs, str | os.PathLike) else runs)
    sections, table = [], []
    for number, (title, groups) in enumerate(gathered.items(), start=1):
        rows = [_row(title, group) for group in groups if group.evaluations]
        images = []
        for name, caption, png in figures(groups):
            write_atomically(page.with_name(f"{page.stem}-figures") / f"{number}-{name}.png", png)
            images.append({"caption": caption, "data": base64.b64encode(png).decode()})
        table += rows
        sections.append({"title": title, "groups": groups, "rows": rows, "images": images})
    template = Path(__file__).with_name("page.html").read_text("utf-8")
    html = jinja2.Template(template, autoescape=True).render(sections=sections, measures=MEASURES)
    write_atomically(page, html.encode())
    write_atomically(page.with_suffix(".csv"), _csv(table).encode())
    return page


def _row(title: str, group: Group) -> dict[str, Any]:
    results = group.evaluations
    main = measures_in(results[0])[0]
    scores, success = ([run[:, -1] for run in group.scores(m)] for m in (main, "success"))
    return {
        "distribution": title,
        "agent": group.label,
        "runs": len(results),
        "tasks": sum(result["tasks"] for result in results),
        "train_steps": round(np.mean([result["train_steps"] for result in results])),
        "held_out": all(result["held_out"] for result in results),
        "measure": main,
        "random": float(np.mean([result["random"][main] for result in results])),
        "mean": bootstrap(scores),
        "iqm": bootstrap(scores, interquartile_mean),
        "success": bootstrap(success) if success else None,
    }


def _csv(table: list[dict[str, Any]]) -> str:
    lines = []
    for row in table:
        main = row["measure"]
        line = {name: row[name] for name in COLUMNS} | {f"random_{main}": row["random"]}
        for name, key in ((main, "mean"), (f"{main}_iqm", "iqm"), ("success", "success")):
            estimate = row[key] or [""] * len(Estimate._fields)
            line |= zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True)
        lines.append(line)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(chain(COLUMNS, *lines))))
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()
