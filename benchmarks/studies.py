"""What `metarl tune` and `--seeds` are worth.

    python benchmarks/studies.py tune [--agent rl2] [--families scrambled] [--minutes 10]
    python benchmarks/studies.py seeds

`tune` runs a study on each held-out family of defaults.py, and scores its winner as that script
scores the defaults. `seeds` times five seeds side by side and one after another.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import defaults
from measure import table
from small_families import HELD_OUT

import metarl
from metarl.tuning.study import Study

FAMILIES = {family.__name__.lower(): family for family in HELD_OUT}


def tune(agent, names, minutes):
    usual = {
        record["family"]: record for record in defaults.published() if record["agent"] == agent
    }
    rows = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            best = metarl.tune(
                agent, FAMILIES[name].tasks(), out=folder, minutes=minutes, earlier=[]
            )
            study, tuned = Study.read(Path(folder)), usual[name]
            if study.winner().number:
                tuned = defaults.measure(agent, FAMILIES[name], "test", tuned["steps"], config=best)
        scores = (f"{defaults.score(record):.3f}" for record in (usual[name], tuned))
        spent = [len(study.searched), f"{study.steps:,}", f"{study.seconds / 60:.1f}"]
        rows.append([name, *spent, study.winner().chosen_by, *scores])
    return table(["Family", "Trials", "Steps", "Minutes", "Winner", "Defaults", "Tuned"], rows)


def seeds():
    def seconds(flag):
        """Memory is not watched, since that would take CPU from runs that keep every core busy."""
        train = [sys.executable, "-m", "metarl", "train", "rl2", "bandit", flag]
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            subprocess.run(train, cwd=folder, check=True, capture_output=True)
            return time.perf_counter() - start

    # In the middle, so that a drift in the machine's speed falls on both.
    in_turn = sum(seconds(f"--seed={seed}") for seed in range(2))
    together = seconds("--seeds=0-4")
    in_turn += sum(seconds(f"--seed={seed}") for seed in range(2, 5))
    row = [f"{together:.0f} s", f"{in_turn:.0f} s", f"{together / in_turn:.2f}"]
    return table(["Side by side", "One after another", "Ratio"], [row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=["tune", "seeds"])
    parser.add_argument("--agent", choices=defaults.AGENTS, default="rl2")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--minutes", type=float, default=10)
    given = parser.parse_args()
    print(seeds() if given.job == "seeds" else tune(given.agent, given.families, given.minutes))
