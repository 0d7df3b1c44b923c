"""How often `rl2-a2c` repeats its first choice on the two-step task (Wang et al. 2016, figure 5).

python benchmarks/two_step.py [--runs DIR] [--publish]

A model-free learner stays after any reward. A model-based one stays after a reward that followed
the common transition, and after none that followed the rare one.
"""

import argparse
from pathlib import Path

import numpy as np
from rows import RESULTS, TWO_STEP
from run import save, trained

import metarl

FILE = RESULTS / "two-step-stays.json"


def stay_probabilities(choice, state, reward):
    """By the last round's outcome and transition. Each argument is [task, round]."""
    stayed, common, paid = choice[:, 1:] == choice[:, :-1], (state == choice), reward > 0
    return {
        f"{outcome}, {transition}": stayed[((paid == was_paid) & (common == usual))[:, :-1]].mean()
        for outcome, was_paid in (("rewarded", True), ("unrewarded", False))
        for transition, usual in (("common", True), ("rare", False))
    }


def measure(run):
    agent, sampler = metarl.load(run).agent, metarl.Sampler(metarl.make_tasks("two-step"))
    tasks = sampler.draw_tasks(TWO_STEP.count, "test")
    played = sampler.collect(tasks, agent.policy, agent.initial_state(tasks))
    choice = played.action[:, 0, 0::2].argmax(-1)
    state = played.observation[:, 0, 1::2].argmax(-1) - 1
    return stay_probabilities(*map(np.asarray, (choice, state, played.reward[:, 0, 1::2])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default="runs/benchmarks")
    parser.add_argument("--publish", action="store_true")
    arguments = parser.parse_args()
    records = [measure(trained(TWO_STEP, seed, arguments.runs)) for seed in TWO_STEP.seeds]
    for case in records[0]:
        print(f"{case}: {np.mean([record[case] for record in records]):.3f}")
    if arguments.publish:
        save(FILE, records)
