"""A study's page: who won, what mattered, and every trial."""

import base64
import warnings
from pathlib import Path

import jinja2
import matplotlib
import numpy as np
import optuna
from matplotlib.figure import Figure

from metarl.core.text import printable
from metarl.reporting.figures import STYLE, saved
from metarl.run.files import write_atomically

from .search import Search
from .study import Trial

ENOUGH_TRIALS = 5
PANELS = 4  # side by side


def importances(search: Search) -> dict[str, float]:
    """Each option's share in what sets the best trials apart (PED-ANOVA), the largest first."""
    optimiser = optuna.create_study(direction="maximize")
    scored = (trial for trial in search.optimiser().trials if trial.params)
    optimiser.add_trials(
        optuna.trial.create_trial(params=t.params, distributions=t.distributions, value=t.value)
        for t in scored
    )
    if len(optimiser.trials) < ENOUGH_TRIALS:
        return {}
    with warnings.catch_warnings(action="ignore"):  # that it is experimental, and trials are few
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        return optuna.importance.get_param_importances(optimiser, evaluator=evaluator)


def scatter(trials: list[Trial], search: Search, shares: dict[str, float]) -> bytes:
    """A panel for each option, with the trials' scores against its values."""
    names = list(shares or search.space)
    rows = -(-len(names) // PANELS)
    figure = Figure(figsize=(2.7 * PANELS, 2.2 * rows), dpi=100, layout="constrained")
    for index, name in enumerate(names, start=1):
        axes, dimension = figure.add_subplot(rows, PANELS, index), search.space[name]
        values = [trial.settings[name] for trial in trials]
        if dimension.span:
            axes.set_xscale("log" if dimension.span.log else "linear")
            ticks, labels = dimension.extremes, [f"{end:g}" for end in dimension.extremes]
        else:
            places = dimension.places + [dimension.default] * (
                dimension.default not in dimension.places
            )
            values = list(map(places.index, values))
            ticks, labels = list(range(len(places))), [str(x).replace(" ", "") for x in places]
        colours = ["C0" if trial.state == "finished" else "0.7" for trial in trials]
        axes.scatter(values, np.array([trial.score for trial in trials]), 16, colours)
        axes.set_xticks(ticks, labels, size=7)  # after the dots, so that the axis widens to them
        axes.set_xticks([], minor=True)
        axes.set_title(f"{name} ({shares[name]:.0%})" if shares else name, fontsize=10)
    figure.supylabel("validation score", fontsize=10)
    return saved(figure, "png")


def write_page(search: Search, file: Path) -> None:
    study, shares, image = search.study, importances(search), ""
    scored = [trial for trial in study.searched if trial.score is not None]
    if scored:
        with matplotlib.rc_context(STYLE):
            image = base64.b64encode(scatter(scored, search, shares)).decode()
    template = Path(__file__).with_name("page.html").read_text("utf-8")
    html = jinja2.Template(template, autoescape=True).render(
        study=study, shares=shares, image=image, defaults=search.space.defaults
    )
    write_atomically(file, printable(html).encode())
