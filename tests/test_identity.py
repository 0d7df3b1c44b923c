"""A run knows the tasks that it trained on, and a score those that it was earned on."""

import shutil
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from environments import Wage, report_rows, run_script, score, true_return, wages, write
from helpers import command, train_tiny
from hypothesis import given
from hypothesis import strategies as st
from toys import Guess

import metarl
from metarl.run.config import resolve
from metarl.tasks.digests import digest

OTHERS = {
    "they draw different tasks": lambda: wages(12, 16),
    "answer the same actions differently": lambda: wages(factor=3),
    "horizons": lambda: wages(horizon=5),
    "named": lambda: wages(name="again"),
}


@pytest.mark.parametrize("reason", OTHERS)
def test_other_tasks_are_scored_beside_the_run_s_own_and_never_resumed(reason):
    run, other = train_tiny("rl2", wages(), steps=100), OTHERS[reason]()
    assert score(run, wages())["own_tasks"] is True
    (own,) = report_rows(run)
    assert score(run, other)["own_tasks"] is False
    first, transfer = report_rows(run)
    assert first == own and float(own["return"]) == pytest.approx(true_return(wages()))
    assert transfer["agent"] == f"rl2, trained on {own['distribution']}"
    assert transfer["distribution"] != own["distribution"]
    with pytest.raises(metarl.UsageError, match=reason):
        metarl.resume(run, tasks=other, steps=200)
    metarl.resume(run, tasks=wages(), steps=200)


def test_only_runs_on_the_same_tasks_are_pooled_and_each_seed_counts_once():
    for seed, tasks in enumerate([wages(), wages(), wages(factor=2), wages(12, 16, name="heavy")]):
        score(train_tiny("random", tasks, f"runs/{seed}", seed=seed), tasks)
    shutil.copytree("runs/1", "runs/copy")
    rows = report_rows("runs")
    assert [row["runs"] for row in rows] == ["2", "1", "1"] and rows[2]["distribution"] == "heavy"
    assert "runs/copy is left out" in Path("report.html").read_text()


SCRIPT = """
    import sys, gymnasium, metarl
    seed = int(sys.argv[1])

    def make(task):
        %s
        return gymnasium.make("Pendulum-v1", g=task["g"], max_episode_steps=5)

    tasks = metarl.GymTasks(lambda rng: {"g": rng.uniform(4, 10)}, make)
    run = metarl.train("random", tasks, seed=seed, workers=0, out=f"runs/{seed}")
    print(metarl.evaluate("runs/0", tasks=tasks, count=3, workers=0)["own_tasks"])
    metarl.evaluate(run, tasks=tasks, count=3, workers=0)
"""


def test_identity_survives_a_new_process_and_an_edited_comment():
    assert run_script(SCRIPT % "# a comment", 0) == ["True"]
    assert run_script(SCRIPT % '"""A docstring,\n\n        on three lines."""', 1) == ["True"]
    assert [row["runs"] for row in report_rows("runs")] == ["2"]


def test_a_module_that_was_edited_no_longer_holds_the_run_s_tasks():
    write("mine.py", "from environments import wages\ntasks = wages(4, 10)")
    run = train_tiny("rl2", "mine:tasks", steps=50)
    assert score(run, wages())["own_tasks"] is True
    sys.modules.pop("mine")
    write("mine.py", "from environments import wages\ntasks = wages(120, 160)")
    assert "not the tasks that the run trained on" in command("eval", run, "--workers", 0)[1]
    assert command("resume", run, "--steps", 100)[0] == 2


def unseeded(name=""):
    return wages(name=name, spoil=lambda time, step: {"reward": np.random.default_rng().random()})


def late_bonus(bonus, name=""):
    """They differ only after the steps that are probed."""

    def make(task):
        return Wage(spoil=lambda time, step: {"reward": bonus * (time == 120)})

    return metarl.GymTasks(lambda rng: {"k": rng.random()}, make, horizon=120, name=name)


@pytest.mark.parametrize(
    ("first", "second"), [(unseeded, unseeded), (lambda: late_bonus(1), lambda: late_bonus(9))]
)
def test_tasks_that_cannot_be_told_apart_are_said_to_be_so_and_kept_apart(first, second, caplog):
    for seed, tasks in enumerate([first(), second()]):
        score(train_tiny("random", tasks, f"runs/{seed}", seed=seed), tasks, count=2)
    stored = {file: file.read_bytes() for file in Path("runs/0/evaluations").iterdir()}
    caplog.clear()
    assert score("runs/0", second(), count=2)["own_tasks"] is None
    assert "cannot be told apart" in caplog.text and "name" in caplog.text
    assert all(file.read_bytes() == content for file, content in stored.items())
    assert {row["runs"] for row in report_rows("runs")} == {"1"}
    assert "cannot be told apart" in Path("report.html").read_text()


def test_a_name_settles_what_behaviour_cannot_but_does_not_overrule_it():
    run = train_tiny("random", unseeded("noisy"))
    assert score(run, unseeded("noisy"))["own_tasks"] is True
    assert score(run, wages(12, 16, name="noisy"))["own_tasks"] is False


class Goal:
    def __init__(self, place):
        self.place = np.array([place, 0.0])


@pytest.mark.parametrize(
    ("goal", "trained", "scored", "held_out"),
    [
        (Goal, (1, 2), (3, 4), True),
        (Goal, (1, 2), (2, 3), False),
        (lambda place: np.arange(2000) + 1e-9 * place * (np.arange(2000) == 999), (1,), (2,), True),
        (lambda place: lambda: place, (1, 2), (3, 4), None),
    ],
)
def test_held_out_compares_values(goal, trained, scored, held_out):
    def pool(places):
        return metarl.GymTasks(lambda rng: {"goal": goal(rng.choice(places))}, lambda t: Wage(), 2)

    run = train_tiny("rl2", pool(trained), steps=50)
    assert score(run, pool(scored))["held_out"] is held_out


def test_held_out_knows_a_level_that_training_met_only_once():
    met = []

    def levels(draw):
        return metarl.GymTasks(draw, lambda task: met.append(task["level"]) or Wage(), horizon=2)

    many = levels(lambda rng: {"level": int(rng.integers(10**12))})
    run = train_tiny("rl2", many, steps=200, validations=0, workers=0)
    last = met[-1]
    assert score(run, levels(lambda rng: {"level": last}), workers=0)["held_out"] is False
    assert score(run, levels(lambda rng: {"level": last + 1}), workers=0)["held_out"] is True


def test_held_out_looks_at_a_built_in_run_s_training_split_and_not_the_scored_one_s():
    run = train_tiny("random", "bandit-dependent", task_options={"difficulty": "easy"})
    for difficulty, held_out in (("hard", True), ("easy", False)):
        tasks = metarl.make_tasks("bandit-dependent", difficulty=difficulty)
        assert score(run, tasks)["held_out"] is held_out


plain = st.recursive(
    st.integers(-99, 99) | st.text(max_size=3) | st.none(),
    lambda parts: st.lists(parts, max_size=3) | st.dictionaries(st.sampled_from("abc"), parts),
)


@given(st.dictionaries(st.sampled_from("xyz"), plain), st.integers(0, 9))
def test_a_digest_follows_the_value_and_not_its_form(task, number):
    reordered = dict(reversed(task.items()))
    assert digest(task | {"n": [number, 1]}) == digest({"n": np.float32([number, 1])} | reordered)
    assert digest(task | {"n": [number, 1]}) != digest(task | {"n": [number, 2]})


def test_a_user_s_module_never_gets_a_built_in_family_s_preset():
    write("ml_mine.py", "from environments import wages\ntasks = wages(name='ml10')")
    assert resolve([{"agent": "rl2", "tasks": "ml_mine:tasks"}]).run.first_horizon is None
    assert resolve([{"agent": "rl2", "tasks": "ml1-push"}]).run.first_horizon


def test_a_class_may_name_itself_and_hold_what_cannot_be_sent():
    @dataclass
    class Named(Guess):
        name: str = "my guesses"
        lock = threading.Lock()

    run = train_tiny("rl2", Named(), steps=50)
    assert score(run, Named(), workers=0)["scored_on"] == "my guesses"
    with pytest.raises(metarl.UsageError, match="cannot be sent"):
        score(run, Named(), workers=1)
