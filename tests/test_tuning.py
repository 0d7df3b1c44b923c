"""`metarl tune`: its space, what it learns from earlier studies, and whole studies."""

import json
import signal
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from few_shot_toys import write_folder
from helpers import command, flags, started, wait_until
from hypothesis import given
from hypothesis import strategies as st
from toys import Guess

import metarl
from metarl.run.config import resolve
from metarl.tuning.experience import Experience, Record
from metarl.tuning.search import Search
from metarl.tuning.space import Space
from metarl.tuning.study import Study, Trial


def space_of(agent, tasks, fixed=(), **changes):
    layer = {"agent": agent, "tasks": tasks}
    config = resolve([layer]).agent.config
    return Space.of(config, fixed, changes, lambda settings: resolve([layer, {"agent": settings}]))


def test_options_declare_a_space_without_those_that_have_no_meaning():
    discrete, continuous = space_of("rl2", "bandit", fixed={"gamma"}), space_of("rl2", "navigation")
    assert {"lr", "cell", "memory", "hidden"} <= discrete.keys()
    assert continuous.keys() - discrete.keys() == {"action_scale", "gamma"}
    assert discrete["lr"].extremes == pytest.approx([0.015 / 4, 0.015 * 6])  # around its preset
    assert discrete.holds(discrete.defaults)
    assert "shift" in space_of("protonet", {"name": "images", **write_folder("data")})
    assert "shift" not in space_of("maml", "sinusoid")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rate": [1]}, "unknown option 'agent.rate'"),
        ({"lr": [-1, 1]}, "agent.lr cannot be -1"),
        ({"lr": {"low": 2, "high": 1}}, "must be below"),
        ({"lr": {"low": 2}}, "agent.lr.high needs a value"),
        ({"cell": {"low": 1, "high": 2}}, "list its choices"),
        ({"cell": []}, "no choices"),
    ],
)
def test_a_faulty_space_is_refused(changes, words):
    with pytest.raises(metarl.UsageError, match=words):
        space_of("rl2", "bandit", **changes)


@pytest.fixture(scope="module")
def narrowed():
    return space_of("rl2", "bandit", lr={"low": 0.1, "high": 0.2}, cell=["gru"], clip=[0.3, 0.1])


@given(st.integers(0, 2**31))
def test_suggestions_stay_in_a_narrowed_space_and_never_repeat(narrowed, seed):
    study = Study("rl2", "bandit", {}, {})
    search = Search(study, narrowed, [], seed)
    for number in range(3):
        study.trials.append(Trial(number, *search.next_settings(), state="finished", score=number))
    defaults, *others = (trial.settings for trial in study.trials)
    assert defaults["cell"] == "lstm" and others[0] != others[1]
    for settings in others:
        assert 0.1 <= settings["lr"] <= 0.2 and settings["cell"] == "gru"
        again = narrowed.applied(narrowed.portable(settings))  # factors have three figures
        for name, value in settings.items():
            assert again[name] == (pytest.approx(value, rel=0.02) if narrowed[name].span else value)
        assert narrowed.settings(narrowed.parameters(settings)) == settings


def test_a_trial_behind_the_median_is_stopped_from_halfway(narrowed):
    study = Study("rl2", "bandit", {}, {})
    search = Search(study, narrowed, [], 0)
    for number in range(4):
        curve = [0, 1, 2 + number, 9, 9]
        study.trials.append(Trial(number, *search.next_settings(), 0, None, "finished", curve, 9))
    stops = [search.should_stop(Trial(4, {}, "", curve=c)) for c in ([0, 0], [0, 0, 3], [0, 0, 4])]
    assert stops == [False, True, False]


def test_a_leader_wins_only_by_beating_the_defaults_on_each_fresh_seed():
    def winner(*fresh):
        searched = [Trial(n, {}, "", state="finished", score=n) for n in range(3)]
        reruns = [
            Trial(0, {}, "", seed, number, "finished", score=score)
            for number, scores in enumerate(fresh)
            for seed, score in enumerate(scores)
        ]
        return Study("", "", {}, {}, trials=searched + reruns).winner().number

    assert winner([1, 2], [1.5, 2.5], [9, 1.9]) == 1
    assert winner([1, 2], [0, 9], [None, 9]) == 0
    assert winner([1, None], [2, 0], [3, 0]) == 2


def two_kinds_of_family():
    """Long families want large settings, and short ones small."""
    rng, settings = np.random.default_rng(0), [{"x": x} for x in range(10)]
    return [
        Record(
            "rl2",
            "",
            {"length": length},
            settings,
            (sign * np.arange(10) + rng.normal(size=10) / 4).tolist(),
        )
        for sign, length in [(1, 9), (1, 8), (1, 7), (-1, 1), (-1, 2), (-1, 3)]
    ]


def test_earlier_studies_give_a_start_and_then_a_prediction():
    records = two_kinds_of_family()
    assert Experience(records, {"length": 10}).nearest_best()[0] == 9
    experience = Experience(records, {"length": 0})
    assert experience.nearest_best()[0] == 0
    assert experience.most_promising({3: 1.0, 6: 5.0}, taken=[]) >= 8
    assert experience.most_promising({3: 5.0, 6: 1.0}, taken=[]) <= 1
    assert experience.most_promising({3: 5.0}, taken=range(10)) is None


def test_settings_that_only_one_study_tried_are_predicted_too():
    records = two_kinds_of_family()
    own = replace(records[0], settings=[{"x": 0}, {"x": 5}, {"x": 20}], scores=[None, 5, 20])
    experience = Experience([*records, own], {"length": 9})
    mean, spread = experience.predicted({0: 0.0, 9: 1.0})
    assert mean[10] > mean[5] and spread[10] > spread[9]


@dataclass
class NoTestTasks(Guess):
    def draw_batch(self, count, split, rng):
        return [task | {"split": split} for task in super().draw_batch(count, split, rng)]

    def make_env(self, tasks, rng):
        assert all(task["split"] != "test" for task in tasks)
        return super().make_env(tasks, rng)


SLOW = {"tasks_per_batch": 32, "hidden": [16], "memory": 8}


def only(**changes):
    """A space in which all else keeps its default."""
    kept = space_of("rl2", "toys:Guess", fixed=SLOW).defaults
    return {name: [value] for name, value in kept.items()} | changes


@pytest.mark.exhaustive
def test_a_study_mends_a_bad_rate_and_the_next_one_starts_from_it():
    Path("bad.toml").write_text("[agent]\nlr = 1e-6")
    how = {"config": "bad.toml", "agent_options": SLOW, "space": only(lr=[1e-7, 1e-5, 0.01])}
    best = metarl.tune("rl2", NoTestTasks(), out="a", trials=9, steps=8000, cold=True, **how)
    study = Study.read(Path("a"))
    assert sorted(trial.settings["lr"] for trial in study.searched) == [1e-7, 1e-6, 1e-5, 0.01]
    assert {trial.seed for trial in study.trials if trial.repeats == 0} == {1, 2}
    assert tomllib.loads(best.read_text())["agent"]["lr"] == 0.01
    assert "The winner is trial" in Path("a/study.html").read_text()
    run = metarl.train(tasks=Guess(), config=best)
    assert metarl.evaluate(run, tasks=Guess(), count=200)["return"] > 2
    with pytest.raises(metarl.RunError, match="AssertionError"):
        metarl.evaluate(run, tasks=NoTestTasks())

    metarl.tune("rl2", NoTestTasks(), out="b", trials=2, steps=500, **how)
    second = Study.read(Path("b")).trials[1]
    assert (second.chosen_by, second.settings["lr"]) == ("nearest study", 0.01)
    with pytest.raises(metarl.UsageError, match="differs in its steps"):
        metarl.tune("rl2", NoTestTasks(), out="b", trials=2, steps=600, **how)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("tasks", "space", "searched"),
    [
        ("gridworld", {}, set()),
        ("gridworld", {"gamma": [0.9, 0.99]}, {"gamma"}),
        ("toys:Guess", {}, {"gamma", "gae_lambda"}),
    ],
)
def test_with_sparse_rewards_discounts_are_searched_only_on_request(tasks, space, searched):
    best = metarl.tune("rl2", tasks, trials=1, steps=1, space=space, agent_options=SLOW)
    assert Study.read(best.parent).trials[0].settings.keys() & {"gamma", "gae_lambda"} == searched


@pytest.mark.exhaustive
def test_a_killed_study_resumes_and_keeps_its_trials():
    words = [
        "tune",
        "rl2",
        "toys:Guess",
        "--trials",
        7,
        "--steps",
        4000,
        "--out",
        "s?%é",
        *flags(SLOW),
    ]

    def ended():
        file = Path("s?%é/study.json")
        trials = json.loads(file.read_text())["trials"] if file.exists() else []
        return [trial for trial in trials if trial["state"] != "running"]

    with started(*words) as child:
        wait_until(lambda: len(ended()) >= 2)
        child.send_signal(signal.SIGKILL)
        child.wait()
    before = ended()
    status, output, _ = command(*words)
    assert status == 0 and "Next: metarl train --config" in output
    assert len(before) < 7 and all(trial in ended() for trial in before)
    assert len(ended()) == 7 + 6 and not any(trial["error"] for trial in ended())
    assert command("train", "--config", "s?%é/best.toml")[0] == 0


def test_a_folder_of_other_things_is_left_alone():
    Path("mine").mkdir()
    Path("mine/best.toml").write_text("precious")
    status, _, errors = command("tune", "rl2", "bandit", "--out", "mine")
    assert status == 2 and "holds no study" in errors
    assert Path("mine/best.toml").read_text() == "precious"
