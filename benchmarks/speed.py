"""Our speed beside the peers', in one run. Use a quiet Linux machine.

    make peers
    python benchmarks/speed.py [--only rollouts maml] [--repeats 3]

Each peer is timed at several settings, and its best median counts. Repeats of ours and theirs
alternate, so that a slow spell of the machine falls on both.
"""

import argparse
from statistics import median

from measure import HERE, measure, ours, table

PEERS = {
    "Gymnasium, cheetah": [f"gymnasium_vector HalfCheetah-v5 {s}" for s in ("sync 16", "async 8")],
    "Meta-World": ["metaworld_vector sync", "metaworld_vector async"],
    "EnvPool, ML10": ["envpool_ml10 8 8", "envpool_ml10 8 4"],
    "sb3-contrib": ["recurrent_ppo 1", "recurrent_ppo 2"],
    "higher": ["higher_sinusoid 1", "higher_sinusoid 2"],
    "physics, cheetah": ["physics half_cheetah.xml 5 200"],
    "physics, ant": ["physics ant.xml 5 60"],
    "physics, walker": ["physics walker2d_v5.xml 4 20"],
} | {
    f"EnvPool, {body}": [f"envpool_one {name} {sizes}" for sizes in ("16 8", "64 64", "64 32")]
    for body, name in [("cheetah", "HalfCheetah-v5"), ("ant", "Ant-v5"), ("walker", "Walker2d-v5")]
}


def maml(tasks, episodes, width=64, **more):
    return {"tasks_per_batch": tasks, "episodes": episodes, "hidden": [width] * 2, **more}


def maml_rows(name, tasks, agent, peers, /, **settings):
    """With the default, a subsampled Fisher matrix, and with the whole one."""
    whole = agent | {"fisher_samples": 0}
    return {
        name: (ours("training", "maml-trpo", tasks, agent=agent, **settings), peers),
        f"{name}-whole": (
            ours("training", "maml-trpo", tasks, agent=whole, **settings),
            peers,
        ),
    }


def rollouts(tasks, agent):
    # Noise of 0.58 is that of the uniformly random actions that the peers are given.
    return ours("rollouts", "maml-trpo", tasks, agent=agent | {"action_scale": 0.58})


LARGE_RL2 = {"tasks_per_batch": 20, "episodes": 10, "cell": "gru", "memory": 256, "epochs": 10}
LARGE_RL2 |= {"critic_sees_task": True}
LARGE_RL2 |= {"encoder": [256, 256], "hidden": [], "chunk_steps": 250, "minibatch_steps": 25_000}
BANDIT = {"tasks_per_batch": 512, "memory": 48, "hidden": [], "epochs": 1, "chunk_steps": 100}
BANDIT |= {"minibatch_steps": 12_800, "critic_sees_task": False}
SINUSOID = {"tasks_per_batch": 25, "hidden": [40, 40], "inner_steps": 1, "learn_inner_lr": False}

# Our command, and the peers that it stands beside.
WORK = {
    "cheetah-rollouts": (
        rollouts("cheetah-dir", maml(20, 20)),
        ["Gymnasium, cheetah", "EnvPool, cheetah", "physics, cheetah"],
    ),
    "ant-rollouts": (rollouts("ant-dir", maml(20, 20)), ["EnvPool, ant", "physics, ant"]),
    "walker-rollouts": (
        rollouts("walker-params", maml(40, 20)),
        ["EnvPool, walker", "physics, walker"],
    ),
    "ml10-rollouts": (rollouts("ml10", maml(20, 10)), ["Meta-World", "EnvPool, ML10"]),
    **maml_rows(
        "cheetah-maml",
        "cheetah-dir",
        maml(40, 20),
        ["Gymnasium, cheetah"],
        tasks={"horizon": 100},
    ),
    **maml_rows("navigation-maml", "navigation", maml(20, 20), []),
    **maml_rows("ml10-maml", "ml10", maml(20, 10, 512), ["Meta-World"], preset=False),
    "ml10-rl2": (ours("training", "rl2", "ml10", agent=LARGE_RL2, preset=False), ["Meta-World"]),
    "ml10-rl2-preset": (ours("training", "rl2", "ml10", first_horizon=500), ["Meta-World"]),
    "bandit-rl2": (
        ours("training", "rl2", "bandit", agent=BANDIT, tasks={"pulls": 100}, jobs=2),
        ["sb3-contrib"],
    ),
    "sinusoid-maml": (
        ours("training", "maml", "sinusoid", agent=SINUSOID, tasks={"shots": 10}),
        ["higher"],
    ),
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=[""], help="rows whose names end so")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", default=HERE.parent / ".venv-peers/bin/python")
    arguments = parser.parse_args()
    work = {name: row for name, row in WORK.items() if name.endswith(tuple(arguments.only))}

    def peer(setting):
        return [arguments.peers, HERE / "speed_peers.py", *setting.split()]

    commands = {name: command for name, (command, _) in work.items()}
    for name in (name for _, peers in work.values() for name in peers):
        commands |= {setting: peer(setting) for setting in PEERS[name]}
    samples = {name: [] for name in commands}
    for repeat in range(arguments.repeats):
        for name, command in commands.items():
            if not (repeat and name == "ml10-maml-whole"):  # one iteration takes over a minute
                samples[name].append(measure(command))

    def best(name):
        """Median speed and peak memory."""
        return max(
            (
                median(s["speed"] for s in samples[setting]),
                max(s["memory"] for s in samples[setting]),
            )
            for setting in PEERS.get(name, [name])
        )

    rows = []
    for name, (_, peers) in work.items():
        speed, memory = best(name)
        ours_once = [f"`{name}`", f"{speed:,.0f}", f"{memory:.1f}"]
        for other in peers:
            theirs, their_memory = best(other)
            rows.append(
                [
                    *ours_once,
                    other,
                    f"{theirs:,.0f}",
                    f"{their_memory:.1f}",
                    f"{speed / theirs:.2f}×",
                ]
            )
            ours_once = [""] * 3
        if not peers:
            rows.append([*ours_once, "none", "", "", ""])
    print(table(["Work", "Steps/s", "GB", "Peer", "Steps/s", "GB", "Ratio"], rows))


if __name__ == "__main__":
    main()
