"""Times one piece of our work, for speed.py: python speed_ours.py KIND AGENT TASKS SETTINGS"""

import json
import sys
import time

from metarl.commands.paradigms import experiment_class
from metarl.core.isolation import isolated
from metarl.run.config import resolve

SECONDS = 3  # of timed work, in whole batches


def timed(batch, warm_up):
    """Steps per second and the last metrics, over calls of `batch(index)`."""
    if warm_up:
        batch(0)
    start, steps, index = time.perf_counter(), 0, 0
    while not index or time.perf_counter() - start < SECONDS:
        index += 1
        taken, metrics = batch(index)
        steps += taken
    return {"speed": steps / (time.perf_counter() - start), **metrics}


def main(kind, agent_name, tasks, settings):
    layers = [{"agent": agent_name, "tasks": tasks, "device": "cpu"}, json.loads(settings)]
    setup = resolve(layers, use_presets=layers[1].pop("preset", True))
    agent = setup.agent
    with experiment_class(agent.paradigm).open(setup, None) as experiment, isolated(0):

        def rollouts(index):
            sampler = experiment.sampler
            sampler.seed(index)
            batch = sampler.draw_tasks(agent.config.tasks_per_batch)
            episodes = agent.episodes_per_stage if index else 1
            sampler.collect(batch, agent.policy, agent.initial_state(batch), episodes)
            return sampler.tally.steps, {}

        def training(index):
            steps, metrics, _ = experiment.train_step(index, progress=0.01)
            return steps, {key[5:]: value for key, value in metrics.items() if "time/" in key}

        if kind == "rollouts":
            result = timed(rollouts, warm_up=True)
        else:
            experiment.train_step(0, progress=0.0)  # a run's first step only calibrates
            # Meta-World's iterations are so long that first-call costs vanish in them.
            result = timed(training, warm_up=tasks != "ml10" or agent.device.type == "cuda")
        print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
