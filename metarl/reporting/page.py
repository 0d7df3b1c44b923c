"""The page, its table and the files beside it."""

import base64
import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..errors import UsageError
from ..run_dir import PathLike, write_atomically
from .figures import figures
from .groups import Group, gather
from .statistics import Estimate, bootstrap, interquartile_mean

ESTIMATES = ("return", "return_iqm", "success")
COLUMNS = ["distribution", "agent", "runs", "tasks", "train_steps", "held_out", "random_return"]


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
    html = jinja2.Template(template, autoescape=True).render(sections=sections)
    write_atomically(page, html.encode())
    write_atomically(page.with_suffix(".csv"), _csv(table).encode())
    return page


def _row(title: str, group: Group) -> dict[str, Any]:
    results = group.evaluations
    returns, success = ([run[:, -1] for run in group.scores(m)] for m in ("return", "success"))
    return {
        "distribution": title,
        "agent": group.label,
        "runs": len(results),
        "tasks": sum(result["tasks"] for result in results),
        "train_steps": round(np.mean([result["train_steps"] for result in results])),
        "held_out": all(result["held_out"] for result in results),
        "random_return": float(np.mean([result["random"]["return"] for result in results])),
        "return": bootstrap(returns),
        "return_iqm": bootstrap(returns, interquartile_mean),
        "success": bootstrap(success) if success else None,
    }


def _csv(table: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS + [name + end for name in ESTIMATES for end in ("", "_low", "_high")])
    for row in table:
        estimates = (row[name] or [""] * len(Estimate._fields) for name in ESTIMATES)
        writer.writerow([row[name] for name in COLUMNS] + [x for found in estimates for x in found])
    return text.getvalue()
