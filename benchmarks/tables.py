"""Markdown tables of scores. Each takes pairs of a row and its records, one for each seed."""

import math

import numpy as np
from measure import table

from metarl.core.statistics import half_width


def number(value, measure="return"):
    if measure in ("success", "accuracy"):
        return f"{value:.1%}"
    return (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}").replace("-", "−")


def mean(records, pick):
    return np.mean([pick(record["scores"]) for record in records], axis=0)


def figure(row, records):
    """The mean over seeds, ± a 95% interval over the tasks and, with several, over the seeds."""
    low, high = mean(records, lambda scores: scores[f"{row.measure}_ci"])
    seeds = np.array([record["scores"][row.measure] for record in records])
    over_seeds = half_width(seeds.var(ddof=1), len(seeds)) if len(seeds) > 1 else 0
    half = float(f"{math.hypot(over_seeds, (high - low) / 2):.2g}")
    return f"**{number(seeds.mean(), row.measure)}** ± {number(half, row.measure)}"


def title(row):
    return f"`{row.command}`" + (f", {row.note}" if row.note else "")


def cells(row, records):
    first, measure = records[0], row.measure
    stages, steps = len(first["scores"]["curve"]), np.mean([record["steps"] for record in records])
    minutes, cores = np.mean([record["minutes"] for record in records]), first["cores"]
    # A trial's total has no figure before adaptation, and chance earns its return in each stage.
    total = measure == "trial_return"
    before = math.nan if total or stages == 1 else mean(records, lambda s: s["curve"][0][measure])
    chance = first["scores"]["random"]["return" if total else measure] * (stages if total else 1)
    seeds = [number(record["scores"][measure], measure) for record in records]
    return {
        "Run": title(row),
        "Score": figure(row, records),
        "Published": row.published,
        "Interval over": f"{len(seeds)} seeds and tasks" if len(seeds) > 1 else "one seed's tasks",
        "Seeds": "; ".join(seeds) if len(seeds) > 1 else "one" * bool(steps),
        "Before": "" if math.isnan(before) else number(before, measure),
        "Random": number(chance, measure),
        "Steps": f"{steps / 1e6:.3g}M" if steps >= 1e6 else f"{steps:,.0f}" * bool(steps),
        "Minutes": f"{minutes:.1f} on {cores} core{'s' * (cores > 1)}" if steps else "",
    }


def class_table(scored):
    """Success in each class, with a column for each run. Bold: training never saw the class."""
    columns = {}
    for row, records in scored:
        classes = records[0]["scores"].get("classes", {})
        if row.measure != "success" or len(classes) < 2:
            continue
        bold = "**" * (row.split == "test" and records[0]["scores"]["held_out"])
        for name in classes:
            success = np.mean([record["scores"]["classes"][name]["success"] for record in records])
            columns.setdefault(f"`{row.command}`", {})[name] = f"{bold}{success:.0%}{bold}"
    names = dict.fromkeys(name for column in columns.values() for name in column)
    lines = [[name, *(column.get(name, "") for column in columns.values())] for name in names]
    return table(["Class", *columns], lines) if lines else ""


def choices_table(families):
    """A line for each agent: its last episode's return on each family, and what that took."""

    def cell(row):
        records = row.published_scores()
        spent = cells(row, records)
        score = number(mean(records, lambda scores: scores["return"]))
        return f"**{score}** ({spent['Steps']} steps, {spent['Minutes'].split()[0]} min)"

    by_agent = zip(*families.values(), strict=True)
    lines = [[f"`{rows[0].agent}`", *map(cell, rows)] for rows in by_agent]
    return table(["Agent", *(f"`{name}`" for name in families)], lines)


def results_table(scored, columns=None):
    """Without the columns that would be empty."""
    lines = [cells(row, records) for row, records in scored]
    columns = columns or [name for name in lines[0] if name != "Interval over"]
    columns = [name for name in columns if any(line[name] for line in lines)]
    return table(columns, [[line[name] for name in columns] for line in lines])
