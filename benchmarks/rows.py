"""The rows of the results tables: what is trained, how it is scored, and the published figure."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
THREE = (0, 1, 2)


@dataclass(frozen=True)
class Row:
    agent: str
    tasks: str
    count: int  # of tasks that are scored
    published: str = ""
    seeds: tuple = (0,)
    settings: dict = field(default_factory=dict)  # for metarl.train; none means the preset
    split: str = "test"  # a comparison that decides a default uses validation tasks
    stages: int | None = None
    checkpoint: str | None = "best"
    measure: str = "return"  # a key of `metarl eval --json`
    note: str = ""  # what is measured, where the command does not say

    @property
    def command(self):
        """What follows `metarl train`."""
        words = [self.agent, self.tasks]
        for key, value in self.settings.items():
            if section := {"agent_options": "agent", "task_options": "tasks"}.get(key):
                for name, option in value.items():
                    text = str(option).lower() if isinstance(option, bool) else option
                    words.append(f"--{section}.{name.replace('_', '-')} {text}")
            else:
                words.append(f"--{key} {value}")
        return " ".join(words)

    @property
    def slug(self):
        return re.sub(r"\W+", "-", re.sub(r"--(agent\.|tasks\.)?", "", self.command))

    @property
    def file(self):
        stages = f"-{self.stages}-stages" if self.stages else ""
        return RESULTS / f"{self.slug}-{self.split}{stages}.json"

    def published_scores(self):
        """One record for each seed."""
        return json.loads(self.file.read_text("utf-8"))


def on(**task_options):
    return {"task_options": task_options}


def compared(agent, tasks, count, seeds, steps, option, values, **options):
    row = Row(agent, tasks, count, seeds=seeds, split="validation")
    return [
        replace(row, settings={"steps": steps, "agent_options": options | {option: value}})
        for value in values
    ]


BANDIT = Row("rl2", "bandit", 200_000, "6.7; the optimum is 6.66", THREE)
LONG_BANDIT = Row("rl2", "bandit", 100_000, "78.7", THREE, on(pulls=100))
TABULAR = Row("rl2", "tabular-mdp", 20_000, "156.2", measure="trial_return")
# The run's own validations are too small to tell late checkpoints apart. 10,000 tasks chose this.
TABULAR = replace(TABULAR, checkpoint="latest", note="total of 10 episodes, latest checkpoint")
NAVIGATION = Row("maml-trpo", "navigation", 2000, "−11.68", THREE, checkpoint=None, note="1 step")
CHEETAH_MAML = Row("maml-trpo", "cheetah-dir", 100, "293")
CHEETAH_VEL = Row("rl2", "cheetah-vel", 1000, "−16.5 within 5M steps")
CHEETAH_DIR = Row("rl2", "cheetah-dir", 400, "2,507 within 5M steps")
TWO_STEP = Row("rl2-a2c", "two-step", 20_000, seeds=THREE)
SINUSOID = Row("maml", "sinusoid", 10_000, "0.67", THREE, stages=2, measure="mse")
SINUSOID = replace(SINUSOID, note="1 step")
OMNIGLOT = Row("maml", "omniglot", 2000, "98.7%", measure="accuracy", note="3 steps")
PROTONET = Row("protonet", "omniglot", 2000, measure="accuracy")
OTHER_CLASSIFIERS = ["matching", "relation", "siamese", "mann", "reptile", "pretrained"]
REFERENCES = {"gittins": "78.3", "thompson": "74.7", "ucb": "", "random": "49.9"}


def succeeds(*words, **more):
    return Row(*words, measure="success", **more)


def explores(tasks, *words, **more):
    return Row("rl2", tasks, *words, seeds=THREE, checkpoint=None, **more)


def briefly(agent, tasks, count, steps):
    settings = {"steps": steps, "validations": 0}
    return succeeds(agent, tasks, count, settings=settings, split="validation", checkpoint="latest")


ML10 = [
    succeeds("rl2", "ml10", 250, "86.9%; the best, 90%", split="train", note="training classes"),
    succeeds("rl2", "ml10", 250, "35.8%", note="test classes"),
    succeeds("maml-trpo", "ml10", 150, "44.4%", split="train", note="training classes"),
    succeeds("maml-trpo", "ml10", 250, "31.6%", note="test classes"),
]


def briskly(agent, tasks, count, steps):
    return Row(agent, tasks, count, settings={"steps": steps}, checkpoint=None)


GRIDWORLD = explores("gridworld", 2100, "36.8", measure="trial_return", note="total of 4 episodes")
VARIBAD_GRIDWORLD = replace(GRIDWORLD, agent="varibad", published="35.5")
ON_CHEETAH_VEL = [
    Row("varibad", "cheetah-vel", 400, "−27", THREE, checkpoint=None),
    Row("pearl", "cheetah-vel", 400, seeds=THREE, checkpoint=None),
    Row("rl2-sac", "cheetah-vel", 400, "−16.5 within 5M steps", checkpoint=None),
]
CHOICES = {  # one agent of each kind, on each of three families
    "navigation": [
        NAVIGATION,
        *(briskly(agent, "navigation", 1000, 2_000_000) for agent in ("rl2", "varibad")),
        *(briskly(agent, "navigation", 1000, 200_000) for agent in ("pearl", "rl2-sac")),
    ],
    "gridworld": [
        briskly("maml-trpo", "gridworld", 210, 5_000_000),
        GRIDWORLD,
        VARIBAD_GRIDWORLD,
        *(briskly(agent, "gridworld", 2100, 200_000) for agent in ("pearl", "rl2-sac")),
    ],
    "cheetah-vel": [
        briskly("maml-trpo", "cheetah-vel", 40, 3_000_000),
        CHEETAH_VEL,
        *ON_CHEETAH_VEL,
    ],
}

SETS = {
    "beliefs-and-replay": [
        VARIBAD_GRIDWORLD,
        *ON_CHEETAH_VEL,
        Row("pearl", "cheetah-dir", 200, "about 1,660", checkpoint=None),
        Row("rl2-sac", "cheetah-dir", 200, "2,507 within 5M steps", checkpoint=None),
    ],
    "choices": [row for rows in CHOICES.values() for row in rows],
    "demo": [
        replace(BANDIT, count=50_000, seeds=(0,), checkpoint=None),
        *(Row(agent, "bandit", 50_000) for agent in REFERENCES),
    ],
    "papers": [
        BANDIT,
        LONG_BANDIT,
        Row("rl2", "bandit", 100_000, "83.5", settings=on(pulls=100, arms=10)),
        Row("rl2", "bandit", 10_000, "438.9; Gittins 463.7", settings=on(pulls=500, arms=50)),
        TABULAR,
        NAVIGATION,
        replace(NAVIGATION, published="−3.23", stages=4, note="3 steps"),
        CHEETAH_MAML,
        replace(CHEETAH_MAML, agent="promp"),
        CHEETAH_VEL,
        CHEETAH_DIR,
    ],
    "wang": [
        Row("rl2-a2c", "bandit-dependent", 100_000, seeds=THREE),
        Row("thompson", "bandit-dependent", 100_000),
        Row("rl2-a2c", "bandit-restless", 100_000, seeds=THREE),
        Row("thompson", "bandit-restless", 100_000),
        Row("rl2-a2c", "bandit-informative", 20_000, seeds=THREE),
        TWO_STEP,
    ],
    "exploration": [
        GRIDWORLD,
        explores("semicircle", 2000, measure="trial_return", note="total of 3 episodes"),
        explores("dark-room", 1620, note="tenth episode"),
        explores("t-maze", 1000, settings=on(length=500)),
        explores("harlow", 20_000),
        replace(explores("key-to-door", 1000, note="tenth episode"), seeds=(0,)),
    ],
    "suites": [
        Row("rl2", f"examples.{suite}_tasks:tasks", 200, settings={"steps": steps}, checkpoint=None)
        for suite, steps in (("minigrid", 300_000), ("popgym", 1_000_000), ("dm_control", 300_000))
    ],
    "walking": [
        Row("rl2", "ant-dir", 200),
        Row("multitask", "ant-dir", 20),
        Row("rl2", "walker-params", 400),
        Row("multitask", "walker-params", 50),
    ],
    "others": [
        Row("rl2", "bandit-gaussian", 100_000),
        Row("rl2", "ant-vel", 50, settings={"steps": 500_000}),
        Row("rl2", "ant-goal", 50, settings={"steps": 500_000}),
        Row("rl2", "humanoid-dir", 100, settings={"steps": 300_000}),
        Row("rl2", "hopper-params", 100, settings={"steps": 500_000}),
    ],
    "meta-world": [
        succeeds("rl2", "ml1-reach", 50, "about 98%"),
        succeeds("rl2", "ml1-push", 50),
        *ML10,
        succeeds("multitask", "mt10", 250, "PPO 85.2%; the best, 97.2%"),
    ],
    "meta-world-short": [
        briefly("rl2", "ml45", 90, 1_000_000),
        briefly("maml-trpo", "ml45", 90, 1_200_000),
        briefly("multitask", "mt50", 100, 800_000),
        *(briefly("maml-trpo", tasks, 30, 1_200_000) for tasks in ("ml1-reach", "ml1-push")),
    ],
    "few-shot": [
        SINUSOID,
        replace(SINUSOID, published="0.35", stages=11, note="10 steps"),
        *(
            Row(name, "sinusoid", 10_000, measure="mse", note="10 steps" * (name != "mann"))
            for name in ("reptile", "pretrained", "mann")
        ),
        OMNIGLOT,
        PROTONET,
        *(replace(PROTONET, agent=name) for name in OTHER_CLASSIFIERS),
    ],
    "references": [
        Row(agent, "bandit", 100_000, published, settings=on(pulls=100))
        for agent, published in REFERENCES.items()
    ],
    "fisher": [
        *compared("maml-trpo", "navigation", 400, THREE, 2_500_000, "fisher_samples", [4000, 0]),
        *compared("maml-trpo", "cheetah-dir", 10, THREE, 1_500_000, "fisher_samples", [4000, 0]),
    ],
    "overlap": [
        row
        for tasks, count, steps in [
            ("examples.pendulum:tasks", 200, 400_000),
            ("gridworld", 2100, 1_000_000),
            ("cheetah-vel", 100, 400_000),
        ]
        for row in compared("rl2", tasks, count, tuple(range(5)), steps, "overlap", [True, False])
    ],
    "task-prediction": [
        *compared("rl2", "cheetah-vel", 100, (0, 1), 1_000_000, "task_prediction", [0, 1]),
    ],
}

HEADLINES = [BANDIT, LONG_BANDIT, TABULAR, NAVIGATION, CHEETAH_MAML, CHEETAH_VEL, CHEETAH_DIR]
HEADLINES += ML10


def trained_once(*names):
    """The sets' rows that train, without those that only score a run in another way."""
    chosen = [row for name in names for row in SETS[name] if row.agent not in REFERENCES]
    return list({row.command: row for row in reversed(chosen)}.values())[::-1]


PLOTS = {  # rows, and panels side by side
    "headlines": ([LONG_BANDIT, CHEETAH_MAML, CHEETAH_VEL], 3),
    "papers": (trained_once("papers"), 3),
    "meta-world": (trained_once("meta-world"), 3),
    "others": (trained_once("walking", "others"), 3),
}
