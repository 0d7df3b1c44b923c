"""Whole commands, from start to exit and with validation. Use a quiet Linux machine.

make peers
python benchmarks/commands.py peers [--only ml10]      beside the peers
python benchmarks/commands.py scores --before PYTHON   beside another installation's presets
python benchmarks/commands.py agents                   every agent, small and large
python benchmarks/commands.py start [--before PYTHON]  the shortest commands
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

from measure import HERE, METARL, measure, table, watch
from speed import BANDIT, PEERS

from metarl.run.history import read_history

PENDULUMS = "examples.pendulum:tasks"
LONG_BANDIT = " ".join(f"--agent.{key}={json.dumps(value)}" for key, value in BANDIT.items())
# Our command, its steps, and the peer's settings.
BESIDE_STEPPING = {
    "ml10": ("rl2 ml10", 2_000_000, PEERS["Meta-World"]),
    "cheetah": ("maml-trpo cheetah-dir", 8_000_000, PEERS["Gymnasium, cheetah"]),
}
BESIDE_TRAINING = {
    "bandit": (f"rl2 bandit --tasks.pulls 100 {LONG_BANDIT}", 10_000_000, "recurrent_ppo"),
    "pendulums": (f"rl2 {PENDULUMS}", 600_000, "recurrent_ppo_pendulums"),
}
QUICK_REACH = (
    "--steps 1400000 --first-horizon 80 --agent.tasks-per-batch 25 --agent.lr 0.003 "
    "--agent.gamma 0.9 --agent.gae-lambda 0.8 --agent.memory 32 --agent.overlap true"
)
# The measure, the score to reach, the test tasks, and settings that validation tasks chose.
SCORES = {
    "rl2 bandit": ("return", 6.63, 200_000, ""),
    "maml-trpo navigation": ("return", -11, 2000, "--steps 3000000 --agent.action-scale 0.5"),
    "rl2 cheetah-vel": ("return", -22, 300, "--steps 5500000"),
    "rl2 ml1-reach": ("success", 0.87, 50, QUICK_REACH),
}
# The steps of a small run. A large one has four times as many.
AGENTS = dict.fromkeys(["maml-trpo", "maml-pg", "promp"], 160_000)
AGENTS |= dict.fromkeys(["rl2", "rl2-a2c", "varibad", "multitask", "oracle"], 30_000)
AGENTS |= dict.fromkeys(["rl2-sac", "pearl"], 3000)


def train(words, metarl=METARL, then=None):
    """The command's seconds, peak GB and logged points, and any `eval` with the `then` options."""
    with tempfile.TemporaryDirectory() as run:
        # Another installation must not find this one's code in the current folder.
        folder = HERE.parent if metarl is METARL else run
        _, seconds, memory = watch([*metarl, "train", *words.split(), "--out", run], cwd=folder)
        scores = then and watch([*metarl, "eval", run, "--json", *then], cwd=folder)[0]
        return seconds, memory, read_history(Path(run)), scores and json.loads(scores)


def validation_share(history, seconds):
    return f"{sum(row.get('time/validation_seconds', 0) for row in history) / seconds:.0%}"


def peers(options):
    def peer(setting):
        return [options.peers, HERE / "speed_peers.py", *setting.split()]

    def speed_of(setting, seconds):
        return measure(peer(setting), env=os.environ | {"SECONDS_TIMED": str(seconds)})["speed"]

    rows = []
    for name, (words, steps, theirs) in (BESIDE_STEPPING | BESIDE_TRAINING).items():
        if options.only and name not in options.only:
            continue
        if name in BESIDE_STEPPING:  # before and after ours, since the machine's speed drifts
            before, best = max((speed_of(setting, 10), setting) for setting in theirs)
        else:
            best = max((f"{theirs} {threads}" for threads in (1, 2)), key=lambda s: speed_of(s, 3))
        seconds, memory, history, _ = train(f"{words} --steps {steps}")
        if name in BESIDE_STEPPING:
            their_speed = mean([before, speed_of(best, 10)])
        else:
            their_speed = steps / watch(peer(f"{best} {steps}"))[1]
        speed = history[-1]["steps"] / seconds
        ours = [f"{seconds:.0f}", f"{speed:,.0f}", validation_share(history, seconds)]
        ratio = f"{speed / their_speed:.2f}×"
        rows.append([name, *ours, f"{memory:.1f}", best, f"{their_speed:,.0f}", ratio])
        print(rows[-1], file=sys.stderr)
    print(
        table(["Work", "Seconds", "Steps/s", "Validation", "GB", "Peer", "Steps/s", "Ratio"], rows)
    )


def scores(options):
    rows = []
    for words, (key, wanted, count, settings) in SCORES.items():
        if options.only and words.split()[1] not in options.only:
            continue
        then = ["--tasks", count]
        before, _, _, theirs = train(words, [options.before, "-m", "metarl"], then)
        now, _, _, ours = train(f"{words} {settings}", then=then)
        cells = [f"{before:.0f}", f"{theirs[key]:.4g}", f"{now:.0f}", f"{ours[key]:.4g}"]
        rows.append([f"`{words}`", wanted, *cells, f"{before / now:.2f}×"])
        print(rows[-1], file=sys.stderr)
    print(table(["Run", "Wanted", "Before, s", "Score", "Now, s", "Score", "Ratio"], rows))


def agents(options):
    """From the command line on a built-in family, and from a script on `GymTasks`."""
    script = (
        "import sys, metarl; from examples.pendulum import tasks\n"
        "metarl.train(sys.argv[1], tasks, steps=int(sys.argv[2]), out=sys.argv[3])"
    )
    rows = []
    for agent, small in AGENTS.items():
        if options.only and agent not in options.only:
            continue
        cells = []
        for steps in (small, 4 * small):
            seconds, _, history, _ = train(f"{agent} cheetah-vel --steps {steps}")
            cells.append(f"{seconds:.0f} ({validation_share(history, seconds)})")
            with tempfile.TemporaryDirectory() as run:
                words = [sys.executable, "-c", script, agent, steps, run]
                _, seconds, _ = watch(words, cwd=HERE.parent)
                cells.append(
                    f"{seconds:.0f} ({validation_share(read_history(Path(run)), seconds)})"
                )
        rows.append([f"`{agent}`", f"{small:,}", *cells])
        print(rows[-1], file=sys.stderr)
    sizes = ["Command line", "Script", "Command line, 4×", "Script, 4×"]
    print(table(["Seconds (validation)", "Steps", *sizes], rows))


def start(options):
    """Medians of five, in turn."""
    installations = {"Now": METARL}
    if options.before:
        installations["Before"] = [options.before, "-m", "metarl"]
    brief = ["--steps", 1, "--validations", 0, "--agent.tasks-per-batch", 2]
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for repeat in range(5):
            for label, metarl in installations.items():
                run = f"{label}-{repeat}"
                for name, words in {
                    "`train rl2 bandit`, one batch": [
                        "train",
                        "rl2",
                        "bandit",
                        *brief,
                        "--out",
                        run,
                    ],
                    "`eval` of that run": ["eval", run],
                    "`train rl2 cheetah-vel`, one batch": ["train", "rl2", "cheetah-vel", *brief],
                }.items():
                    took = watch([*metarl, *words], cwd=folder)[1]
                    seconds.setdefault(name, {}).setdefault(label, []).append(took)
            took = watch([sys.executable, "-c", "import torch"])[1]
            seconds.setdefault("`import torch` alone", {}).setdefault("Now", []).append(took)
    rows = [[name, *(f"{median(s):.1f}" for s in by.values())] for name, by in seconds.items()]
    print(table(["Seconds", *installations], rows))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, scores, agents, start)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--only", nargs="+", help="rows, by their work, tasks or agent")
    parser.add_argument("--peers", default=HERE.parent / ".venv-peers/bin/python")
    parser.add_argument("--before", help="a Python in which another metarl is installed")
    arguments = parser.parse_args()
    if arguments.part == "scores" and not arguments.before:
        parser.error("scores needs --before")
    parts[arguments.part](arguments)
