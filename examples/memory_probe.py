"""Plots what RL²'s memory knows of the hidden goal, by reading it out with a linear fit."""

import numpy as np
from matplotlib.figure import Figure

import metarl


def main(steps=4_000_000):
    run = metarl.train("rl2", "gridworld", steps=steps)
    trials = metarl.record(run, count=1000)
    goal = np.array([task["goal"] for task in trials.tasks])  # [task, coordinate]
    memory = trials.states["memory.hidden"]  # [task, episode, time, unit]
    memory = memory.reshape(len(goal), -1, memory.shape[-1])  # the episodes end to end

    errors = []
    for at_one_step in memory.swapaxes(0, 1):
        inputs = np.column_stack([at_one_step, np.ones(len(goal))])
        readout, *_ = np.linalg.lstsq(inputs[:500], goal[:500], rcond=1e-5)
        errors.append(np.mean((inputs[500:] @ readout - goal[500:]) ** 2) / goal.var())

    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="step of the trial", ylabel="goal's unexplained variance")
    axes.plot(errors)
    figure.savefig("memory.png", dpi=120)
    return errors


if __name__ == "__main__":
    main()
