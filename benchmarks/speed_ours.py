"""Times one piece of our work, for speed.py: python speed_ours.py KIND AGENT TASKS SETTINGS"""

import json
import sys
import time

from metarl.api import open_sampler
from metarl.config import resolve
from metarl.experiment import RlExperiment

SECONDS = 3  # of timed work, in whole batches


def timed(batch):
    """Steps per second and the last metrics, over `batch(index)` after a first, untimed, call."""
    batch(0)
    start, steps, index = time.perf_counter(), 0, 0
    while not index or time.perf_counter() - start < SECONDS:
        index += 1
        taken, metrics = batch(index)
        steps += taken
    return {"speed": steps / (time.perf_counter() - start), **metrics}


def main(kind, agent_name, tasks, settings):
    setup = resolve([{"agent": agent_name, "tasks": tasks, "device": "cpu"}, json.loads(settings)])
    agent = setup.agent
    with open_sampler(setup) as sampler:
        experiment = RlExperiment(agent, sampler, setup.run)

        def rollouts(index):
            sampler.seed(index)
            batch = sampler.draw_tasks(agent.config.tasks_per_batch)
            episodes = agent.episodes_per_stage if index else 1
            sampler.collect(batch, agent.policy, agent.initial_state(batch), episodes)
            return sampler.tally.steps, {}

        def training(index):
            # The untimed call is a run's first step, which only calibrates.
            steps, metrics = experiment.train_step(index, progress=0.01 * bool(index))
            return steps, {key[5:]: value for key, value in metrics.items() if "time/" in key}

        if kind == "training" and setup.agent.device.type == "cuda":
            training(0), training(1)  # the GPU's libraries load on first use
        print(json.dumps(timed({"rollouts": rollouts, "training": training}[kind])))


if __name__ == "__main__":
    main(*sys.argv[1:])
