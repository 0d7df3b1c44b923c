"""How training scales with cores, what a GPU does for the learner, and memory and start-up.

python benchmarks/scaling.py workers | model | waiting | fixed | gpu | footprint | sizes | images
python benchmarks/scaling.py everything
"""

import argparse
import math
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from commands import AGENTS
from measure import HERE, METARL, measure, ours, table, watch
from speed import BANDIT, LARGE_RL2, maml

import metarl
from metarl.core.hardware import usable_cores
from metarl.core.isolation import isolated
from metarl.rl.experiment import RlExperiment
from metarl.run import registry
from metarl.run.config import resolve
from metarl.run.history import read_history
from metarl.sampling import transport
from metarl.sampling.pools import Pool, WorkerPool


def workers():
    """Rollouts on more and more workers."""
    counts = [count for count in (1, 2, 4, 8, 16, 32, 64) if count <= usable_cores()]
    rows = []
    for tasks, agent in (("cheetah-dir", maml(32, 20)), ("ml10", maml(20, 8))):
        speeds = [
            measure(ours("rollouts", "maml-trpo", tasks, agent=agent, jobs=n, workers=n))["speed"]
            for n in counts
        ]
        rows.append([tasks, *(f"{speed:,.0f} ({speed / speeds[0]:.2f}×)" for speed in speeds)])
    print(table(["Rollouts, steps/s", *(f"{count} workers" for count in counts)], rows))


class Modelled(Pool):
    """Runs jobs in turn, and adds up how long they would have taken with a core each."""

    seconds = 0.0

    def start(self, world, policy, jobs):
        began, each, episodes = time.perf_counter(), [], []
        for value in (policy, *jobs):  # the parent sends them one by one
            transport.dumps(value)
        self.seconds += time.perf_counter() - began
        for job in jobs:
            began = time.perf_counter()
            episodes += super().start(world, policy, [job])()
            each.append(time.perf_counter() - began)
        self.seconds += max(each)
        return lambda: episodes


def model():
    """A model of more cores, from each job's measured time and the learner's on this machine."""
    rows, counts = [], (2, 16, 64)
    for agent, tasks in (("maml-trpo", "cheetah-dir"), ("rl2", "cheetah-vel"), ("rl2", "ml10")):
        cells = []
        for cores in counts:
            setup = resolve([{"agent": agent, "tasks": tasks, "jobs": cores}])
            pool, parts = Modelled(), []
            experiment = RlExperiment(
                setup.agent, metarl.Sampler(setup.tasks, pool, cores), setup.run
            )
            for iteration in range(4):
                pool.seconds = 0
                with isolated(0):
                    steps, metrics, _ = experiment.train_step(iteration, 0.01)
                parts.append((pool.seconds, metrics["time/learning_seconds"]))
            playing, learning = (median(seconds[1:]) for seconds in zip(*parts, strict=True))
            seconds = playing + learning
            if getattr(setup.agent.config, "overlap", False):
                seconds = max(learning, playing + learning / cores)
            cells.append(f"{steps / seconds:,.0f} ({playing:.2f}, {learning:.2f})")
        rows.append([f"`{agent} {tasks}`", *cells])
    print(
        table(
            ["Modelled steps/s (seconds playing, learning)", *(f"{n} cores" for n in counts)], rows
        )
    )


def waiting():
    """Whole commands on a simulator that waits, where more workers than cores still help."""
    counts, speeds = (1, 16), []
    for count in counts:
        with tempfile.TemporaryDirectory() as run:
            words = [*METARL, "train", "rl2", "waiting:tasks", "--steps", 200_000, "--out", run]
            _, seconds, _ = watch([*words, "--jobs", count, "--workers", count], cwd=HERE)
            history = read_history(Path(run))
        steady = median(row["time/steps_per_second"] for row in history)
        speeds.append((history[-1]["steps"] / seconds, steady))
    rows = [
        [name, f"{one:,.0f}", f"{many:,.0f}", f"{many / one:.1f}×"]
        for name, one, many in zip(("Whole command", "Median iteration"), *speeds, strict=True)
    ]
    print(table(["Steps/s", *(f"{count} workers" for count in counts), "Ratio"], rows))


def fixed():
    """What a time step of a job costs, whatever its rows."""
    rows = []
    for agent in ("rl2", "maml-trpo"):
        setup = resolve([{"agent": agent, "tasks": "cheetah-vel"}])
        sampler, best = metarl.Sampler(setup.tasks), {1: math.inf, 9: math.inf}
        for count in [*best] * 15:
            tasks, began = sampler.draw_tasks(count), time.perf_counter()
            with isolated(0):
                sampler.collect_trial(
                    tasks, setup.agent.policy, setup.agent.initial_state(tasks), 2
                )
            best[count] = min(best[count], (time.perf_counter() - began) / 400 * 1e6)
        each = (best[9] - best[1]) / 8
        rows.append([f"`{agent}`", f"{best[1] - each:.0f}", f"{each:.0f}"])
    print(table(["µs for a time step", "Fixed", "For each cheetah"], rows))


def gpu():
    """The learner's seconds for one iteration: every agent's defaults, and some larger networks."""
    work = [(agent, "cheetah-vel", {}, {}) for agent in AGENTS]
    work += [(agent, "sinusoid", {}, {}) for agent in ("maml", "reptile", "mann")]
    work += [
        ("maml-trpo", "navigation", maml(20, 20), {}),
        ("maml-trpo", "ml10", maml(20, 10, 512), {}),
        ("rl2", "bandit", BANDIT, {"pulls": 100}),
        ("rl2", "ml10", LARGE_RL2, {}),
    ]
    rows = []
    for agent, tasks, options, task_options in work:
        settings = {"agent": options, "tasks": task_options}
        settings["preset"] = tasks != "ml10"  # those rows have the benchmark's own sizes
        results = [
            measure(ours("training", agent, tasks, **settings, device=device))
            for device in ("cpu", "cuda")
        ]
        cpu, cuda = (each.get("learning_seconds") or 1 / each["speed"] for each in results)
        rows.append([f"{agent} {tasks}", f"{cpu:.3g}", f"{cuda:.3g}", f"{cpu / cuda:.1f}×"])
        print(rows[-1], file=sys.stderr)
    print(table(["Learner, seconds", f"{usable_cores()} cores", "GPU", "Ratio"], rows))


def footprint():
    """Memory on ML45, and the time that commands take to get going."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for agent in ("maml-trpo", "rl2"):
            run = Path(folder, agent)
            words = [*METARL, "train", agent, "ml45", "--workers", 2, "--out", run]
            # Past the first validation and one whole update.
            _, _, memory = watch(
                [*words, "--steps", "2e6"], until=lambda r=run: len(read_history(r)) > 1
            )
            rows.append([f"`train {agent} ml45`, all processes", f"{memory:.2f} GB"])

        for words in ("--help", "list"):
            seconds = median(watch([*METARL, words])[1] for _ in range(5))
            rows.append([f"`{words}`", f"{seconds:.2f} s"])
        run = Path(folder, "bandit")
        watch([*METARL, "train", "rl2", "bandit", "--steps", "1e5", "--out", run])
        for words in (
            ["eval", "--tasks", 5000],
            ["eval", "--tasks", 50_000],
            ["report"],
            ["video"],
        ):
            _, seconds, memory = watch([*METARL, *words, run], cwd=folder)
            shown = " ".join(map(str, words))
            rows.append([f"`{shown}`, on a bandit run", f"{seconds:.1f} s, {memory:.2f} GB"])
    print(table(["Command", "Measured"], rows))


def sizes():
    """Tiny batches, the usual ones, and ten times those."""
    rows = []
    for agent, tasks, usual in [
        ("maml-trpo", "navigation", 20),
        ("rl2", "bandit", 1024),
        ("rl2", "cheetah-vel", 48),
        ("rl2", "examples.pendulum:tasks", 32),
    ]:
        results = (
            measure(ours("training", agent, tasks, agent={"tasks_per_batch": size}))
            for size in (2, usual, 10 * usual)
        )
        cells = (f"{result['speed']:,.0f} ({result['memory']:.1f} GB)" for result in results)
        rows.append([f"{agent} {tasks} ({usual} tasks)", *cells])
    print(table(["Training, steps/s", "2 tasks", "Usual", "Ten times"], rows))


def images():
    """Whole commands with default settings, on images of growing size."""
    rows, sides = [], (56, 84, 126)
    for agent in ("rl2", "maml-trpo"):
        cells = []
        for side in sides:
            with tempfile.TemporaryDirectory() as run:
                words = [*METARL, "train", agent, f"pictures:side{side}", "--out", run]
                _, _, memory = watch([*words, "--steps", 40_000, "--validations", 1], cwd=HERE)
                speed = median(row["time/steps_per_second"] for row in read_history(Path(run))[1:])
            cells.append(f"{speed:,.0f} ({memory:.1f} GB)")
        rows.append([agent, *cells])
    print(table(["Training, steps/s", *(f"{side}×{side}×3" for side in sides)], rows))


def everything():
    """Every trainable agent on every family: one update, on short episodes for the simulators."""
    agents = ["maml-trpo", "maml-pg", "promp", "rl2", "rl2-a2c", "multitask", "oracle"]
    families = [name for name in registry.TASKS if not name.startswith("ml1-")]
    rows = []
    with closing(WorkerPool(2)) as pool, isolated(0):
        for name in [*families, "ml1-reach"]:
            cheap, cells = metarl.make_tasks(name).cheap, []
            tasks = metarl.make_tasks(name, **{} if cheap else {"horizon": 50})
            sampler = metarl.Sampler(tasks) if cheap else metarl.Sampler(tasks, pool, jobs=2)
            for agent in agents:
                small = {"tasks_per_batch": 4} if agent in agents[:3] and not cheap else {}
                setup = resolve([{"agent": {"name": agent, **small}}], tasks)
                experiment = RlExperiment(setup.agent, sampler, setup.run)
                experiment.train_step(0, 0.0)
                for _ in range(1 + cheap):  # a first call's costs would swamp a cheap update
                    _, metrics, _ = experiment.train_step(0, 0.01)
                cells.append(f"{metrics['time/steps_per_second'] / 1000:.0f}")
            rows.append([name, *cells])
    print(table(["Thousand steps/s", *agents], rows))


if __name__ == "__main__":
    jobs = (workers, model, waiting, fixed, gpu, footprint, sizes, images, everything)
    parts = {part.__name__: part for part in jobs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
