"""Scores each agent's default settings on small families that have no preset.

    python benchmarks/defaults.py held-out --publish
    python benchmarks/defaults.py tuning --agents rl2 --families doors room

A score is 0 for random actions, and 1 for an expert that knows the task. Defaults are chosen on
the validation tasks of the tuning half, and the docs show the test tasks of the other half.
"""

import argparse
import json
import tempfile

import numpy as np
from measure import table
from rows import RESULTS
from run import save
from small_families import HELD_OUT, TUNING, optimum

import metarl

OFF_POLICY = ["rl2-sac", "pearl"]
AGENTS = ["oracle", "rl2", "rl2-a2c", "varibad", *OFF_POLICY]
AGENTS += ["maml-trpo", "maml-pg", "promp", "multitask"]
HALVES = {"tuning": (TUNING, "validation"), "held-out": (HELD_OUT, "test")}
FILE = RESULTS / "defaults.json"
TASKS = 200


def measure(agent, family, split, steps, config=None):
    tasks = family.tasks()
    with tempfile.TemporaryDirectory() as folder:
        run = metarl.train(agent, tasks, out=folder, config=config, steps=steps, validations=0)
        result = metarl.evaluate(run, tasks=tasks, count=TASKS, split=split)
    return {
        "family": tasks.name,
        "agent": agent,
        "steps": steps,
        "returns": [stage["return"] for stage in result["curve"]],
        "random": result["random"]["return"],
        "optimum": optimum(family, tasks.sample(TASKS, split)),
    }


def usual_steps(agent):
    return 200_000 if agent in OFF_POLICY else 2_000_000


def score(record):
    return (record["returns"][-1] - record["random"]) / (record["optimum"] - record["random"])


def defaults_table(records):
    found = {(record["agent"], record["family"]): score(record) for record in records}
    names = [family.__name__.lower() for family in TUNING + HELD_OUT]
    families = [name for name in names if any(name == family for _, family in found)]
    lines = []
    for agent in AGENTS:
        if all((agent, family) in found for family in families):
            scores = [found[agent, family] for family in families]
            cells = [f"{value:z.2f}".replace("-", "−") for value in (*scores, np.mean(scores))]
            lines.append([f"`{agent}`", *cells])
    return table(["Agent", *map(str.capitalize, families), "Mean"], lines)


def published():
    return json.loads(FILE.read_text("utf-8")) if FILE.exists() else []


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("half", choices=HALVES)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    parser.add_argument("--families", nargs="+", help="default: all six")
    parser.add_argument("--steps", type=int, help="default: 2,000,000, or 200,000 off-policy")
    parser.add_argument("--publish", action="store_true")
    arguments = parser.parse_args()
    half, split = HALVES[arguments.half]
    families = {family.__name__.lower(): family for family in half}
    if not set(arguments.families or ()) <= families.keys():
        parser.error(f"this half's families are {', '.join(families)}")
    if arguments.publish and half is TUNING:
        parser.error("only the held-out half is published")

    records = [
        measure(agent, families[name], split, arguments.steps or usual_steps(agent))
        for agent in arguments.agents
        for name in arguments.families or families
    ]
    print(defaults_table(records), end="")
    if arguments.publish:
        latest = {(record["agent"], record["family"]): record for record in published() + records}
        save(FILE, [latest[key] for key in sorted(latest)])


if __name__ == "__main__":
    main()
