"""Makes the table of earlier studies that `metarl tune` ships with, and measures what it is worth.

    python benchmarks/experience.py make [--families doors room]
    python benchmarks/experience.py compare

`compare` leaves each family out in turn, and replays a study on its row from the other rows.
"""

import argparse
import json
import tempfile

import numpy as np
from measure import table
from run import save
from small_families import TUNING

import metarl
from metarl.commands.single_run import Plan
from metarl.tuning import experience
from metarl.tuning.experience import Experience
from metarl.tuning.space import Space
from metarl.tuning.study import score_in

AGENT, SETTINGS, STEPS, CHANGED_SHARE = "rl2", 16, 200_000, 0.45
# None has a preset, and none is in the held-out half of the benchmark of defaults.
FAMILIES = {family.__name__.lower(): family.tasks() for family in TUNING}
FAMILIES |= {
    name: name for name in ("navigation", "two-step", "bandit-dependent", "bandit-informative")
}
TRIALS = (2, 3, 4, 6, 8, 12)


def problem_and_space(tasks):
    plan = Plan.of(AGENT, tasks, None, {"workers": 0})
    with plan.opened(None) as (setup, _):
        problem = setup.agent.problem

    def check(settings):
        plan.setup(problem.sparse_rewards, {"agent": settings})

    return problem, Space.of(setup.agent.config, {}, {}, check)


def portfolio():
    """The defaults, and settings that each change about half of the options at random."""
    (_, space), rng = problem_and_space("navigation"), np.random.default_rng(0)

    def drawn(dimension):
        if dimension.span:
            return dimension.value(np.exp(rng.uniform(*np.log(dimension.extremes))))
        return dimension.value(rng.integers(len(dimension.places)))

    changes = (
        {
            name: drawn(dimension)
            for name, dimension in space.items()
            if rng.random() < CHANGED_SHARE
        }
        for _ in range(SETTINGS - 1)
    )
    return [{}, *map(space.portable, changes)]


def study(name, settings):
    tasks, scores = FAMILIES[name], []
    problem, space = problem_and_space(tasks)
    how = {"steps": STEPS, "validations": 0, "workers": 0, "jobs": 1}
    for portable in settings:
        with tempfile.TemporaryDirectory() as run:
            metarl.train(AGENT, tasks, out=run, agent_options=space.applied(portable), **how)
            given = None if isinstance(tasks, str) else tasks
            scores.append(
                score_in(metarl.evaluate(run, tasks=given, count=200, split="validation"))
            )
    return vars(experience.Record(AGENT, name, experience.meta_features(problem), settings, scores))


def make(names):
    settings = portfolio()
    for name in names:
        record = study(name, settings)
        records = {old["tasks"]: old for old in json.loads(experience.SHIPPED.read_bytes())}
        save(experience.SHIPPED, list((records | {name: record}).values()))


def regrets(own, others, nearest, predicts, rng):
    """After each trial: how far the best so far is from the row's best, as a share of its range."""
    known, tried = Experience(others, own.meta_features), {0: own.scores[0]}
    while len(tried) < max(TRIALS):
        starts = [column for column in known.nearest_best() if column not in tried]
        if starts and len(tried) <= nearest:
            column = starts[0]
        elif predicts:
            column = known.most_promising(tried, taken=[])
        else:
            column = rng.choice([column for column in range(SETTINGS) if column not in tried])
        tried[column] = own.scores[column]
    best_so_far = np.maximum.accumulate(list(tried.values()))
    return (max(own.scores) - best_so_far) / np.ptp(own.scores)


def compare():
    records, rng, rows = experience.shipped(), np.random.default_rng(0), []
    for name, nearest, predicts in [
        ("At random", 0, False),
        ("Nearest families, then at random", max(TRIALS), False),
        ("Prediction alone", 0, True),
        ("Two nearest families, then prediction", 2, True),
    ]:
        by_family = [
            regrets(own, [other for other in records if other is not own], nearest, predicts, rng)
            for own in records
            for _ in range(1 if predicts else 200)
        ]
        rows.append([name, *(f"{np.mean(by_family, axis=0)[count - 1]:.3f}" for count in TRIALS)])
    return table(["Trials are chosen", *(f"{count} trials" for count in TRIALS)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=["make", "compare"])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    arguments = parser.parse_args()
    if arguments.job == "make":
        make(arguments.families)
    print(compare(), end="")
