"""How training scales with cores, what a GPU does for the learner, and memory and start-up.

python benchmarks/scaling.py workers | waiting | gpu | footprint | sizes | images | everything
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

from measure import HERE, METARL, measure, ours, table, watch
from speed import BANDIT, LARGE_RL2, maml

import metarl
from metarl.core.hardware import usable_cores
from metarl.core.isolation import isolated
from metarl.rl.experiment import RlExperiment
from metarl.run import registry
from metarl.run.config import resolve
from metarl.run.history import read_history
from metarl.sampling.pools import WorkerPool


def workers():
    """Rollouts on more and more workers, and the share of an iteration that they cannot help."""
    counts = [count for count in (1, 2, 4, 8, 16, 32, 64) if count <= usable_cores()]
    rows = []
    for tasks, agent in (("cheetah-dir", maml(32, 20)), ("ml10", maml(20, 8))):
        speeds = [
            measure(ours("rollouts", "maml-trpo", tasks, agent=agent, jobs=n, workers=n))["speed"]
            for n in counts
        ]
        rows.append([tasks, *(f"{speed:,.0f} ({speed / speeds[0]:.2f}×)" for speed in speeds)])
    print(table(["Rollouts, steps/s", *(f"{count} workers" for count in counts)], rows))

    rows = []
    for agent, tasks in (("maml-trpo", "cheetah-dir"), ("rl2", "cheetah-vel"), ("rl2", "ml10")):
        one_core = ["taskset", "--cpu-list", 0, *ours("training", agent, tasks, jobs=1)]
        times = measure(one_core)
        share = times["learning_seconds"] / (times["learning_seconds"] + times["sampling_seconds"])
        allowed = (f"{1 / (share + (1 - share) / cores):.1f}×" for cores in (16, 64))
        rows.append([f"{agent} {tasks}", f"{share:.0%}", *allowed])
    print(table(["Preset", "Learner's share on one core", "Amdahl, 16 cores", "64 cores"], rows))


def waiting():
    """Training on a simulator that waits, where more workers than cores still help."""
    counts = (1, 4, 16)
    speeds = [
        measure(ours("training", "rl2", "waiting:tasks", jobs=n, workers=n), cwd=HERE)["speed"]
        for n in counts
    ]
    cells = [f"{speed:,.0f} ({speed / speeds[0]:.1f}×)" for speed in speeds]
    print(table(["Workers", *counts], [["Training, steps/s", *cells]]))


def gpu():
    """The learner's seconds for one iteration."""
    jobs, rows = min(usable_cores(), 10), []
    for agent, tasks, options, task_options in [
        ("maml-trpo", "navigation", maml(20, 20), {}),
        ("maml-trpo", "ml10", maml(20, 10, 512), {}),
        ("rl2", "bandit", BANDIT, {"pulls": 100}),
        ("rl2", "cheetah-vel", {}, {}),
        ("rl2", "ml10", LARGE_RL2, {}),
    ]:
        settings = {"agent": options, "tasks": task_options, "jobs": jobs}
        settings["preset"] = tasks != "ml10"  # those rows have the benchmark's own sizes
        cpu, cuda = (
            measure(ours("training", agent, tasks, **settings, device=device))["learning_seconds"]
            for device in ("cpu", "cuda")
        )
        rows.append([f"{agent} {tasks}", f"{cpu:.3f}", f"{cuda:.3f}", f"{cpu / cuda:.1f}×"])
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

        # With episodes of one step, the first row of metrics follows the first step closely.
        run = Path(folder, "start")
        words = [*METARL, "train", "rl2", "ml10", "--tasks.horizon", 1, "--validations", 0]
        _, seconds, _ = watch([*words, "--out", run], until=lambda: read_history(run))
        rows.append(["`train rl2 ml10`, to the first step", f"{seconds:.1f} s"])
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
    jobs = (workers, waiting, gpu, footprint, sizes, images, everything)
    parts = {part.__name__: part for part in jobs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
