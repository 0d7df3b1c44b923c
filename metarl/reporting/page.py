"""The page, its table and the files beside it."""

import base64
import csv
import io
from itertools import chain, combinations
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from metarl.core.errors import UsageError
from metarl.core.text import printable
from metarl.run.files import write_atomically

from . import latex, statistics
from .figures import figures
from .groups import Group, Section
from .measures import MEASURES, measures_in

COLUMNS = ["distribution", "agent", "runs", "tasks", "train_steps", "held_out"]


def require_own_tables(page: Path) -> None:
    """The user named the page, and may not know that tables go beside it."""
    for table, start in zip(_tables(page), (COLUMNS, [latex.FIRST_LINE]), strict=True):
        try:
            with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                header = next(csv.reader([file.readline(10_000)]), [])
        except FileNotFoundError:
            continue
        except OSError as error:
            raise UsageError(f"cannot use {table}: {error.strerror}") from None
        if header[: len(start)] != start:
            raise UsageError(
                f"the report's table would overwrite {table}; give the page another name"
            )


def _tables(page: Path) -> tuple[Path, Path]:
    return page.with_suffix(".csv"), page.with_name(f"{page.stem}-table.tex")


def write_page(sections: list[Section], page: Path) -> None:
    shown, table, typeset = [], [], []
    for number, section in enumerate(sections, start=1):
        rows = [_row(section.title, group) for group in section.groups if group.evaluations]
        images = []
        for name, caption, files in figures(section.groups, section.split):
            for suffix, content in files.items():
                folder = page.with_name(f"{page.stem}-figures")
                write_atomically(folder / f"{number}-{name}.{suffix}", content)
            images.append({"caption": caption, "data": base64.b64encode(files["png"]).decode()})
        table += rows
        for group, other in section.transfers:  # the CSV has these once, under the other tasks
            label = group.label.removesuffix(f", trained on {section.title}")
            rows = [
                *rows,
                _row(other.title, group) | {"agent": f"{label}, scored on {other.title}"},
            ]
        metrics = dict.fromkeys(name for row in rows for name in row["metrics"])
        found = {"rows": rows, "images": images, "metrics": metrics, "split": section.split}
        shown.append(vars(section) | found | {"differences": _differences(section.groups)})
        if rows:
            typeset.append(latex.table(section.title, section.split, rows, list(metrics)))
    template = Path(__file__).with_name("page.html").read_text("utf-8")
    html = jinja2.Template(template, autoescape=True).render(sections=shown, measures=MEASURES)
    write_atomically(page, printable(html).encode())
    for file, text in zip(_tables(page), (_csv(table), latex.document_part(typeset)), strict=True):
        write_atomically(file, text.encode())


def _differences(groups: list[Group]) -> list[dict[str, Any]]:
    """Between each two of a few groups, or else from the best to each of the others."""
    groups = [group for group in groups if group.evaluations]
    if not groups:
        return []
    main = measures_in(groups[0].evaluations[0])[0]
    means = {group.label: group.estimate(statistics.mean, main) for group in groups}
    scores = {
        label: found.value * (-1 if main == "mse" else 1) for label, found in means.items() if found
    }
    ranked = sorted((g for g in groups if g.label in scores), key=lambda g: -scores[g.label])
    pairs = list(combinations(ranked, 2))
    return [
        {"first": first.label, "second": second.label}
        | {"main": first.minus(second, main), "success": first.minus(second, "success")}
        for first, second in (pairs if len(ranked) <= 5 else pairs[: len(ranked) - 1])
    ]


def _row(title: str, group: Group) -> dict[str, Any]:
    results = group.evaluations
    main = measures_in(results[0])[0]
    held_out, chance = {r["held_out"] for r in results}, [r["random"][main] for r in results]
    return {
        "distribution": title,
        "agent": group.label,
        "runs": len(results),
        "tasks": sum(result["tasks"] for result in results),
        "train_steps": round(np.mean([result["train_steps"] for result in results])),
        "held_out": False if False in held_out else "unknown" if None in held_out else True,
        "diverged_episodes": sum(result.get("diverged_episodes", 0) for result in results),
        "measure": main,
        "split": results[0]["split"],
        "seeds": {run.seed: run.evaluation[main] for run in group.runs if run.evaluation},
        "random": None if None in chance else float(np.mean(chance)),
        "mean": group.estimate(statistics.mean, main),
        "iqm": group.estimate(statistics.interquartile_mean, main),
        "success": group.estimate(statistics.fraction, "success"),
        "metrics": {name: group.estimate(statistics.mean, name) for name in group.metrics},
    }


def _csv(table: list[dict[str, Any]]) -> str:
    lines = []
    for row in table:
        main = row["measure"]
        line = {name: row[name] for name in COLUMNS} | {f"random_{main}": row["random"]}
        scores = {main: row["mean"], f"{main}_iqm": row["iqm"], "success": row["success"]}
        for name, found in (scores | row["metrics"]).items():
            estimate = found or [""] * len(statistics.Estimate._fields)
            line |= zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True)
        line |= {name: row[name] for name in ("diverged_episodes", "split")}
        lines.append(line | {f"{main}_seed{seed}": score for seed, score in row["seeds"].items()})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(chain(COLUMNS, *lines))))
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()
