"""Trains and evaluates a named set of pairs over seeds, and writes a results table.

    python benchmarks/run.py demo
    python benchmarks/run.py spine --seeds 0 1 2

Runs go under --runs, where an interrupted one resumes and a finished one is only scored again.
The table is printed, and saved there as SET.md. --publish also puts it in docs/results.md, and the
scores and curves in benchmarks/results/SET.json.
"""

import argparse
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from measure import HERE, table

import metarl
from metarl.history import read_history
from metarl.run_dir import RunDir


@dataclass(frozen=True)
class Pair:
    agent: str
    tasks: str
    test_tasks: int
    target: str = ""
    settings: dict = field(default_factory=dict)  # for metarl.train; none means the preset
    split: str = "test"  # a comparison that decides a default uses validation tasks

    @property
    def name(self):
        words = [self.agent, self.tasks]
        for key, value in self.settings.items():
            if key.endswith("_options"):
                section = {"agent_options": "agent", "task_options": "tasks"}[key]
                words += [f"--{section}.{k.replace('_', '-')} {v}" for k, v in value.items()]
            else:
                words.append(f"--{key} {value}")
        return " ".join(words)


def compared(agent, tasks, count, steps, option, values, **settings):
    return [
        Pair(
            agent,
            tasks,
            count,
            "",
            {"steps": steps, "agent_options": {option: value}, **settings},
            "validation",
        )
        for value in values
    ]


PULLS_100 = {"task_options": {"pulls": 100}}
REFERENCES = ["gittins", "thompson", "ucb", "random"]
SETS = {
    "demo": [
        Pair("rl2", "bandit", 50_000, "the optimum is 6.66"),
        *(Pair(agent, "bandit", 50_000) for agent in REFERENCES),
    ],
    "spine": [
        Pair("rl2", "bandit", 50_000, "6.58", {"minutes": 0.5}),
        Pair("maml-trpo", "navigation", 1000, "−22", {"minutes": 0.6}),
        Pair("rl2", "cheetah-vel", 200, "−45", {"minutes": 5}),
        Pair("rl2", "ml1-reach", 50, "60%", {"minutes": 10}),
    ],
    "references": [
        Pair(agent, "bandit", 100_000, known, PULLS_100)
        for agent, known in zip(REFERENCES, ["78.5", "75.1", "", "50"], strict=True)
    ],
    "fisher": [
        *compared("maml-trpo", "navigation", 400, 3_000_000, "fisher_samples", [100, 0]),
        *compared("maml-trpo", "cheetah-dir", 10, 1_500_000, "fisher_samples", [200, 0]),
    ],
    "task-prediction": [
        *compared("rl2", "bandit", 20_000, 5_000_000, "task_prediction", [0, 1], **PULLS_100),
        *compared("rl2", "cheetah-vel", 100, 1_000_000, "task_prediction", [0, 1]),
    ],
}


def score(pair, seed, runs):
    run = runs / f"{pair.name} seed{seed}".replace(" --", "_").replace(" ", "-")
    if (run / "config.toml").exists():
        metarl.resume(run)
    else:
        metarl.train(pair.agent, pair.tasks, out=run, seed=seed, **pair.settings)
    result = metarl.evaluate(run, tasks=pair.test_tasks, split=pair.split)
    end = RunDir(run).load("latest").position
    validation = [
        [row["steps"], row["validation/return_after"]]
        for row in read_history(run)
        if "validation/return_after" in row
    ]
    spent = {"steps": end.steps, "minutes": end.seconds / 60}
    return {"run_seed": seed, **spent, "test": result, "validation": validation}


def row(pair, seeds):
    def mean(pick):
        return np.mean([pick(seed["test"]) for seed in seeds], axis=0)

    first = seeds[0]["test"]
    low, high = mean(lambda test: test["return_ci"])
    stages = len(first["curve"])
    return [
        f"`{pair.name}`",
        f"{np.mean([seed['steps'] for seed in seeds]) / 1e6:.1f}M",
        f"{np.mean([seed['minutes'] for seed in seeds]):.1f}",
        f"{mean(lambda test: test['curve'][0]['return']):.4g}" if stages > 1 else "",
        f"**{mean(lambda test: test['return']):.4g}** ± {float(f'{(high - low) / 2:.2g}'):g}",
        ", ".join(f"{seed['test']['return']:.4g}" for seed in seeds) if len(seeds) > 1 else "one",
        "" if first["success"] is None else f"{mean(lambda test: test['success']):.1%}",
        f"{first['random']['return']:.4g}",
        pair.target,
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--runs", type=Path, default="runs/benchmarks")
    parser.add_argument("--publish", action="store_true")
    arguments = parser.parse_args()

    pairs = SETS[arguments.set]
    scores = {p.name: [score(p, seed, arguments.runs) for seed in arguments.seeds] for p in pairs}
    header = ["Pair", "Steps", "Minutes", "Before", "Return", "Seeds", "Success", "Random"]
    text = table([*header, "Compare"], [row(pair, scores[pair.name]) for pair in pairs])
    (arguments.runs / f"{arguments.set}.md").write_text(text, "utf-8")
    print(text)
    if arguments.publish:
        (HERE / "results" / f"{arguments.set}.json").write_text(json.dumps(scores) + "\n")
        page, mark = HERE.parent / "docs/results.md", f"<!-- {arguments.set} -->\n"
        before, _, after = page.read_text("utf-8").split(mark)
        page.write_text(f"{before}{mark}\n{text}\n{mark}{after}", "utf-8")


if __name__ == "__main__":
    main()
