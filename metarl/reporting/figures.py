"""The report's figures, for the groups of one task distribution."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from metarl.core.text import printable

from . import statistics
from .groups import Group
from .measures import MEASURES, measure_named
from .statistics import band

STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,  # users' names stay text
}


def figures(groups: Sequence[Group], split: str) -> Iterator[tuple[str, str, dict[str, bytes]]]:
    """A name, a caption and a file in each format, for each figure that has something to show."""
    own = dict.fromkeys(name for group in groups for name in group.metrics)
    files = {name: name for name in MEASURES} | {
        n: f"metric{i}" for i, n in enumerate(own, start=1)
    }
    for measure, file in files.items():
        for name, caption, draw in (
            ("learning", "{} after adaptation, on validation tasks (faint: training)", _learning),
            ("adaptation", "{} on {} tasks, as the agent sees more of each", _adaptation),
            ("steps", "Mean reward at each step on {1} tasks, with the stages end to end", _steps),
            ("classes", "{} after adaptation, for each {} class", _classes),
            ("fit", "The fit to one test task, before and after adaptation", _fit),
        ):
            with matplotlib.rc_context(STYLE):
                figure = Figure(figsize=(5.5, 3.3), dpi=150, layout="constrained")
                if not draw(figure.add_subplot(), groups, measure):
                    continue
                _add_legend(figure)
                contents = {suffix: saved(figure, suffix) for suffix in ("png", "pdf", "svg")}
            label = measure_named(measure).label
            caption = caption.format(label if measure in own else label.capitalize(), split)
            yield f"{name}-{file}", f"{caption}.", contents


def saved(figure: Figure, suffix: str) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # it is drawn as a box
        figure.savefig(content, format=suffix)
    figure.set_layout_engine("none")  # the other formats keep this layout
    return content.getvalue()


def _add_legend(figure: Figure) -> None:
    """Under the axes, in as many columns as fit. The figure grows to hold it."""
    for columns in (4, 3, 2, 1):
        legend = figure.legend(loc="outside lower center", ncols=columns)
        with warnings.catch_warnings(action="ignore"):
            size = legend.get_window_extent()
        if size.width < 0.98 * figure.bbox.width or columns == 1:
            break
        legend.remove()
    figure.set_figwidth(max(figure.get_figwidth(), 1.04 * size.width / figure.dpi))
    figure.set_figheight(figure.get_figheight() + size.height / figure.dpi)


def _label(group: Group) -> str:
    # Matplotlib hides a label that starts with an underscore.
    return textwrap.fill(group.label.lstrip("_"), 60)


def _colour(index: int) -> Any:
    """Ten strong colours, and then their pale forms."""
    return matplotlib.colormaps["tab20"]((2 * index + index // 10) % 20)


def _estimate(group: Group, measure: str, stage: int = -1) -> statistics.Estimate | None:
    statistic = statistics.fraction if measure == "success" else statistics.mean
    return group.estimate(statistic, measure, stage)


def _learning(axes: Axes, groups: Sequence[Group], measure: str) -> bool:
    drawn = False
    for index, group in enumerate(groups):
        colour = _colour(index)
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
            drawn = True
        elif not training and group.label != "random" and (level := _estimate(group, measure)):
            axes.axhline(level[0], color=colour, linestyle="--", label=_label(group))
    axes.set_xlabel(measure_named(measure).steps)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _finish(axes, groups, measure)
    return drawn


def _adaptation(axes: Axes, groups: Sequence[Group], measure: str) -> bool:
    """An agent that does not adapt, such as an oracle, is a level line."""
    ends, ticks = [], set[int]()
    for index, group in enumerate(groups):
        if not group.scores(measure):
            continue
        seen = [stage[measure_named(measure).seen] for stage in group.evaluations[0]["curve"]]
        mean, low, high = np.array(
            [_estimate(group, measure, stage) or [np.nan] * 3 for stage in range(len(seen))]
        ).T
        colour = _colour(index)
        if len(seen) == 1:
            axes.axhline(mean[0], color=colour, linestyle="--", label=_label(group))
            if np.isfinite(high - low):
                axes.axhspan(low[0], high[0], color=colour, alpha=0.12, linewidth=0)
            continue
        axes.errorbar(
            seen, mean, np.abs([mean - low, high - mean]), fmt="none", ecolor=colour, capsize=3
        )
        axes.plot(seen, mean, "o-", color=colour, label=_label(group))
        ends.append(seen[-1])
        ticks.update(seen if len(seen) <= 4 else (0, 1, 2, 5, seen[-1]))
    unit = f"{measure_named(measure).unit} on the task"
    if ends and max(ends) > 4 * min(ends):  # one episode of RL² beside twenty of MAML
        axes.set_xscale("symlog", linthresh=1, linscale=0.6)
        axes.set_xticks(sorted(ticks), labels=list(map(str, sorted(ticks))))
        axes.set_xticks([], minor=True)
        axes.set_xlim(-0.1, 1.25 * max(ends))
        unit += " (logarithmic past 1)"
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel(unit)
    _finish(axes, groups, measure)
    return bool(ends)


def _steps(axes: Axes, groups: Sequence[Group], measure: str) -> bool:
    """This shows adaptation within an episode, which a score for each stage hides."""
    drawn = False
    for index, group in enumerate(groups if measure == "return" else ()):
        results = group.evaluations
        if results and all("reward_by_step" in r and not r["diverged_episodes"] for r in results):
            rewards = np.mean([result["reward_by_step"] for result in results], axis=0)
            axes.plot(
                1 + np.arange(rewards.size),
                rewards.ravel(),
                color=_colour(index),
                label=_label(group),
            )
            for stage in range(1, len(rewards)):
                axes.axvline(stage * rewards.shape[1] + 0.5, color="grey", linewidth=0.8)
            drawn = True
    axes.set(xlabel="step on the task (grey lines: a new stage)", ylabel="reward")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return drawn


def _classes(axes: Axes, groups: Sequence[Group], measure: str) -> bool:
    names = sorted({name for g in groups for result in g.evaluations for name in result["classes"]})
    if len(names) < 2 or not any(group.scores(measure) for group in groups):
        return False
    height = 0.8 / len(groups)
    for index, group in enumerate(groups):
        for row, name in enumerate(names):
            classes = [result["classes"].get(name, {}) for result in group.evaluations]
            values = [found.get(measure) for found in classes if found]
            if values and None not in values:
                place, label = row - 0.4 + (index + 0.5) * height, None if row else _label(group)
                axes.barh(place, np.mean(values), height, color=_colour(index), label=label)
    axes.set(
        yticks=range(len(names)),
        yticklabels=list(map(printable, names)),
        ylim=(len(names) - 0.5, -0.5),
    )
    axes.set_xlabel(printable(measure))
    if measure_named(measure).fraction:
        axes.set_xlim(0, 1)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    assert isinstance(axes.figure, Figure)
    axes.figure.set_figheight(max(3.3, 1 + 0.2 * len(names)))
    return True


def _fit(axes: Axes, groups: Sequence[Group], measure: str) -> bool:
    """A panel for each group, from its first run."""
    shown = [group for group in groups if group.scores(measure) and "fit" in group.evaluations[0]]
    if not shown:
        return False
    figure = axes.figure
    assert isinstance(figure, Figure)
    axes.remove()
    panels = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for group, panel in zip(shown, panels, strict=True):
        fit = group.evaluations[0]["fit"]
        x, stages, prefix = fit["query_x"], fit["stages"], "" if group is shown[0] else "_"
        panel.plot(x, fit["query_y"], color="grey", linewidth=3, alpha=0.5, label=f"{prefix}truth")
        panel.plot(fit["support_x"], fit["support_y"], "k^", zorder=3, label=f"{prefix}support")
        if len(stages) > 1:
            panel.plot(x, stages[0], "C2:", label=f"{prefix}before")
        if len(stages) > 2:
            panel.plot(x, stages[1], "C1--", label=f"{prefix}after one step")
        panel.plot(x, stages[-1], "C0", label=f"{prefix}after adaptation")
        panel.set_title(_label(group), fontsize="medium")
    return True


def _finish(axes: Axes, groups: Sequence[Group], measure: str) -> None:
    chance = [result["random"].get(measure) for group in groups for result in group.evaluations]
    if chance and None not in chance:
        label = measure_named(measure).chance
        axes.axhline(np.mean(chance), color="grey", linestyle=":", label=label)
    axes.set_ylabel(measure_named(measure).label)
    if measure_named(measure).fraction:
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
