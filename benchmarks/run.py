"""Trains and scores a set of rows from rows.py, and prints their table.

    python benchmarks/run.py demo
    python benchmarks/run.py papers --only "rl2 cheetah-vel" --seeds 3 4

Runs go under --runs, where an interrupted one resumes and a finished one is only scored again.
--publish saves the scores and curves in benchmarks/results/, from which publish.py writes the docs.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from rows import SETS
from tables import class_table, results_table

import metarl
from metarl.core.hardware import usable_cores
from metarl.core.statistics import mean_interval
from metarl.run.config import resolve
from metarl.run.files import as_json
from metarl.run.history import read_history
from metarl.run.run_dir import RunDir


def trained(row, seed, runs, data=None):
    """The row's run, trained to the end with today's settings."""
    run = runs / f"{row.slug}-seed{seed}"
    settings = dict(row.settings, seed=seed)
    if row.tasks == "omniglot":
        settings["task_options"] = {"data": data, **settings.get("task_options", {})}
    if not (run / "config.toml").exists():
        return metarl.train(row.agent, row.tasks, out=run, **settings)
    settings["agent"] = {"name": row.agent, **settings.pop("agent_options", {})}
    settings["tasks"] = {"name": row.tasks, **settings.pop("task_options", {})}
    if RunDir(run).config() != as_json(resolve([settings]).to_layer()):
        sys.exit(f"{run} has other settings than its row now has: move it away to train again")
    return metarl.resume(run)


def score(row, seed, run):
    how = {"split": row.split, "stages": row.stages, "checkpoint": row.checkpoint}
    result = metarl.evaluate(run, tasks=row.count, per_task=True, **how)
    per_task, _ = result.pop("per_task"), result.pop("fit", None)
    result.pop("reward_by_step", None)
    if row.measure == "trial_return":
        result["trial_return_ci"] = mean_interval(np.sum(per_task["return"], axis=1))
    result["distribution"].pop("data", None)  # a path on this machine
    end = RunDir(run).load("latest").position
    validation = [
        {"steps": logged["steps"]} | scores
        for logged in read_history(run)
        if (scores := {k[11:]: v for k, v in logged.items() if k.startswith("validation/")})
    ]
    spent = {"steps": end.steps, "minutes": end.seconds / 60, "cores": usable_cores()}
    return {"seed": seed, **spent, "scores": result, "validation": validation}


def save(file, records):
    """A line for each record, to six figures."""
    rounded = json.loads(json.dumps(records), parse_float=lambda text: float(f"{float(text):.6g}"))
    file.write_text("[\n" + ",\n".join(map(json.dumps, rounded)) + "\n]\n", "utf-8")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--only", default="", help="rows whose command ends with these words")
    parser.add_argument("--seeds", type=int, nargs="+", help="default: each row's own")
    parser.add_argument("--runs", type=Path, default="runs/benchmarks")
    parser.add_argument("--omniglot", default="", metavar="DIR", help="holds its two archives")
    parser.add_argument("--publish", action="store_true")
    arguments = parser.parse_args()

    rows = [row for row in SETS[arguments.set] if row.command.endswith(arguments.only)]
    if not rows:
        commands = "\n  ".join(dict.fromkeys(row.command for row in SETS[arguments.set]))
        parser.error(f"no row ends with {arguments.only!r}; this set has:\n  {commands}")
    scored = []
    for row in rows:
        records = [
            score(row, seed, trained(row, seed, arguments.runs, arguments.omniglot))
            for seed in arguments.seeds or row.seeds
        ]
        scored.append((row, records))
        if arguments.publish:
            save(row.file, records)
    print(results_table(scored), class_table(scored), sep="\n", end="")


if __name__ == "__main__":
    main()
