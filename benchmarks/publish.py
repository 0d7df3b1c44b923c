"""Writes the tables and plots of the docs and the README from benchmarks/results/.

python benchmarks/publish.py
"""

import json
import re

import defaults
import experience
import matplotlib
import numpy as np
import rows
import two_step
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from measure import HERE
from tables import choices_table, class_table, results_table

from metarl.reporting.figures import STYLE

PAGES = [HERE.parent / "README.md", *sorted(HERE.parent.glob("docs/*.md"))]
IMAGES = HERE.parent / "docs/images"
BLOCK = re.compile(r"<!-- ([\w-]+) -->\n.*?<!-- \1 -->\n", re.DOTALL)


def with_scores(some_rows):
    return [(row, row.published_scores()) for row in some_rows]


def block(name):
    if name == "headlines":
        return results_table(
            with_scores(rows.HEADLINES), ["Run", "Score", "Interval over", "Published", "Minutes"]
        )
    if name == "defaults":
        return defaults.defaults_table(defaults.published())
    if name == "experience":
        return experience.compare()
    if name == "choices":
        return choices_table(rows.CHOICES)
    if name.endswith("-classes"):
        return class_table(with_scores(rows.SETS[name.removesuffix("-classes")]))
    return results_table(with_scores(rows.SETS[name]))


def with_tables(text):
    """The page, with a fresh table between each pair of `<!-- SET -->` marks."""
    return BLOCK.sub(lambda m: f"<!-- {m[1]} -->\n\n{block(m[1])}\n<!-- {m[1]} -->\n", text)


def learning_curves(some_rows, columns):
    """A panel for each row: validation scores against steps, a line for each seed."""
    lines = -(-len(some_rows) // columns)
    figure = Figure(figsize=(3.1 * columns, 2.4 * lines), layout="constrained")
    for index, (row, records) in enumerate(with_scores(some_rows), start=1):
        axes = figure.add_subplot(lines, columns, index)
        measure = "return" if row.measure == "trial_return" else row.measure
        for record in records:
            steps = [point["steps"] for point in record["validation"]]
            axes.plot(steps, [point[f"{measure}_after"] for point in record["validation"]], "C0")
        axes.set_title(re.sub(r"--tasks\.", "", row.command), fontsize=10)
        axes.set_ylabel(measure if index % columns == 1 else "")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("steps (a line for each seed)", fontsize=10)
    return figure


def choices():
    """A column for each family: its agents' first seeds against steps, and against minutes."""
    figure = Figure(figsize=(9.3, 5.2), layout="constrained")
    panels = figure.subplots(2, len(rows.CHOICES), sharey="col")
    for (family, compared), (by_steps, by_minutes) in zip(
        rows.CHOICES.items(), panels.T, strict=True
    ):
        for row, (record, *_) in with_scores(compared):
            points = record["validation"][1:]  # the first is before any learning
            steps = np.array([point["steps"] for point in points])
            returns = [point["return_after"] for point in points]
            by_steps.plot(steps, returns, label=row.agent)
            by_minutes.plot(steps / record["steps"] * record["minutes"], returns)
        by_steps.set(title=family, xscale="log", xlabel="steps")
        by_minutes.set(xscale="log", xlabel="minutes on one core")
        by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
        by_minutes.xaxis.set_major_formatter("{x:g}")
    figure.supylabel("validation return in the last episode", fontsize=10)
    figure.legend(handles=panels[0, 0].lines, loc="outside upper center", ncols=5)
    return figure


def stays():
    records = json.loads(two_step.FILE.read_text("utf-8"))
    figure = Figure(figsize=(4.4, 3), layout="constrained")
    axes = figure.add_subplot()
    outcomes = ["rewarded", "unrewarded"]
    for shift, transition in ((-0.18, "common"), (0.18, "rare")):
        chances = np.array([[r[f"{o}, {transition}"] for o in outcomes] for r in records])
        places = np.arange(2) + shift
        axes.bar(places, chances.mean(0), 0.34, label=f"{transition} transition")
        axes.plot(places, chances.T, "k.")
    axes.set(xticks=range(2), xticklabels=outcomes, ylim=(0, 1), ylabel="chance of the same choice")
    axes.set_xlabel("last round (dots: seeds)")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def main():
    for page in PAGES:
        page.write_text(with_tables(page.read_text("utf-8")), "utf-8")
    with matplotlib.rc_context(STYLE):
        figures = {name: learning_curves(*plot) for name, plot in rows.PLOTS.items()}
        for name, figure in (figures | {"two-step": stays(), "choices": choices()}).items():
            figure.savefig(IMAGES / f"{name}.png", dpi=100)


if __name__ == "__main__":
    main()
