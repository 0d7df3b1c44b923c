"""The report's figures, for the groups of one task distribution."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from .groups import Group
from .statistics import band, bootstrap

STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "text.parse_math": False,  # users' names stay text
}


def figures(groups: Sequence[Group]) -> Iterator[tuple[str, str, bytes]]:
    """A name, a caption and a PNG for each figure that has something to show."""
    for measure in ("return", "success"):
        for name, caption, draw in (
            ("learning", "after adaptation, on validation tasks (faint: training)", _learning),
            ("adaptation", "on test tasks, as the agent sees more of each", _adaptation),
            ("classes", "after adaptation, for each test class", _classes),
        ):
            with matplotlib.rc_context(STYLE):
                figure = Figure(figsize=(6.4, 4.2), dpi=130, layout="constrained")
                axes = figure.add_subplot()
                if not draw(axes, groups, measure):
                    continue
                figure.legend(loc="outside upper center", ncols=min(len(groups) + 1, 3))
                image = io.BytesIO()
                figure.savefig(image, format="png")
            yield f"{name}-{measure}", f"{measure.capitalize()} {caption}.", image.getvalue()


def _label(group: Group) -> str:
    # Matplotlib hides a label that starts with an underscore.
    return textwrap.fill(group.label.lstrip("_"), 30)


def _learning(axes: Axes, groups: Sequence[Group], measure: str) -> bool:
    drawn = False
    for index, group in enumerate(groups):
        colour = f"C{index}"
        training = group.curves(f"train/{measure}_after")
        validation = group.curves(f"validation/{measure}_after")
        if training:
            label = None if validation else _label(group)
            axes.plot(*band(training)[:2], color=colour, alpha=0.3, linewidth=0.8, label=label)
            drawn = True
        if validation:
            steps, mean, low, high = band(validation)
            axes.plot(steps, mean, color=colour, linewidth=2, label=_label(group))
            axes.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)
        elif not training and group.label != "random" and (scores := group.scores(measure)):
            level = np.nanmean(np.concatenate(scores)[:, -1])
            axes.axhline(level, color=colour, linestyle="--", label=f"{_label(group)} (test)")
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _finish(axes, groups, measure)
    return drawn


def _adaptation(axes: Axes, groups: Sequence[Group], measure: str) -> bool:
    drawn = False
    for index, group in enumerate(groups):
        if scores := group.scores(measure):
            seen = [stage["episodes_seen"] for stage in group.evaluations[0]["curve"]]
            mean, low, high = np.array(
                [bootstrap([run[:, stage] for run in scores]) for stage in range(len(seen))]
            ).T
            axes.plot(seen, mean, "o-", color=f"C{index}", label=_label(group))
            axes.vlines(seen, low, high, color=f"C{index}")
            drawn |= len(seen) > 1
    axes.set_xlabel("episodes seen of the task")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _finish(axes, groups, measure)
    return drawn


def _classes(axes: Axes, groups: Sequence[Group], measure: str) -> bool:
    names = sorted({name for g in groups for result in g.evaluations for name in result["classes"]})
    if len(names) < 2 or not any(group.scores(measure) for group in groups):
        return False
    height = 0.8 / len(groups)
    for index, group in enumerate(groups):
        for row, name in enumerate(names):
            classes = [result["classes"].get(name, {}) for result in group.evaluations]
            if values := [found[measure] for found in classes if found.get(measure) is not None]:
                place, label = row - 0.4 + (index + 0.5) * height, None if row else _label(group)
                axes.barh(place, np.mean(values), height, color=f"C{index}", label=label)
    axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    axes.set_xlabel(measure)
    if measure == "success":
        axes.set_xlim(0, 1)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    assert isinstance(axes.figure, Figure)
    axes.figure.set_figheight(max(4.2, 1 + 0.2 * len(names)))
    return True


def _finish(axes: Axes, groups: Sequence[Group], measure: str) -> None:
    chance = [result["random"][measure] for group in groups for result in group.evaluations]
    if chance and None not in chance:
        axes.axhline(np.mean(chance), color="grey", linestyle=":", label="random policy (test)")
    axes.set_ylabel(measure)
    if measure == "success":
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
