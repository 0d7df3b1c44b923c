"""Lists of tasks, other tasks than a run's own, and starting from another run."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from environments import Wage, report_rows, score, wages
from helpers import command, same, tensors, train_tiny
from hypothesis import given
from hypothesis import strategies as st
from toys import Guess

import metarl

SPLITS = ["train", "validation", "test"]


def listed(*wages):
    return [{"wage": wage} for wage in wages]


def paying(*sample, **splits):
    return metarl.GymTasks(*sample, make=lambda task: Wage(task["wage"]), horizon=2, **splits)


def pool(tasks, split):
    return {task["wage"] for task in tasks.sample(100, split)}


@given(
    st.lists(st.integers(0, 40), max_size=60).filter(lambda x: len(set(x)) > 2), st.integers(0, 99)
)
def test_one_list_is_cut_into_disjoint_splits_that_cover_it(values, seed):
    pools = [pool(paying(listed(*values), seed=seed), split) for split in SPLITS]
    assert all(pools) and sorted(wage for each in pools for wage in each) == sorted(set(values))


def test_each_split_takes_a_list_or_a_function():
    tasks = paying(
        train=listed(1, 2), validation=listed(3), test=lambda rng: {"wage": rng.uniform(8, 9)}
    )
    run = train_tiny("rl2", tasks, steps=200)
    returns = {split: score(run, tasks, split=split) for split in SPLITS}
    assert [returns[split]["return"] for split in SPLITS] == pytest.approx([3, 6, 17], abs=0.7)
    assert [returns[split]["held_out"] for split in SPLITS] == [False, True, True]
    assert [returns[split]["distinct_tasks"] for split in SPLITS] == [2, 1, None]


@pytest.mark.parametrize(
    ("splits", "words"),
    [
        ({"train": []}, "train is an empty list"),
        ({"train": [1, 2, 3]}, "must be a dict"),
        ({"train": listed(1, 2)}, "too few to split"),
        ({"test": listed(1)}, "needs tasks"),
        ({"train": listed(1, 2, 3), "test": "hard"}, "list of tasks or a function"),
    ],
)
def test_faulty_splits_are_refused(splits, words):
    with pytest.raises(metarl.UsageError, match=words):
        paying(**splits)


def test_other_tasks_are_scored_stored_and_reported_beside_the_run_s_own():
    run = train_tiny("rl2", "bandit", steps=500)

    def scored(*words):
        return json.loads(command("eval", run, "--json", "--tasks", 400, *words)[1])

    own, longer = scored(), scored("--tasks.pulls", 40)
    other = scored("--on", "bandit-gaussian", "--tasks.arms", 5)
    assert (own["return"], longer["return"]) == pytest.approx((5, 20), rel=0.1)
    assert [result["own_tasks"] for result in (own, longer, other)] == [True, False, False]
    assert scored("--tasks.pulls", 10) == own
    returns = [float(row["return"]) for row in report_rows(run)]
    assert sorted(returns) == pytest.approx(sorted(r["return"] for r in (own, longer, other)))
    first_table = Path("report.html").read_text().partition("</table>")[0]
    assert first_table.count("rl2, scored on bandit") == 2
    for words, error in [
        (["--on", "navigation"], "observation_space"),
        (["--tasks.pull", 3], "did you mean 'tasks.pulls'"),
        (["--on", "bandt"], "did you mean 'bandit'"),
    ]:
        status, _, errors = command("eval", run, *words)
        assert status == 2 and error in errors


def test_per_task_scores_come_with_their_tasks():
    tasks = paying(lambda rng: {"wage": rng.random(), "more": np.ones(2)})
    found = score(train_tiny("random", tasks), tasks, per_task=True)["per_task"]
    wanted = [2 * task["wage"] for task in json.loads(json.dumps(found["task"]))]
    assert np.ravel(found["return"]) == pytest.approx(wanted)


def test_a_run_starts_with_another_s_weights_and_network():
    options = {"tasks_per_batch": 32, "episodes": 2, "lr": 0.01, "hidden": [16]}
    source = train_tiny("rl2", Guess(), "source", 12_000, options, validations=0)
    before, other = tensors(source), Guess(horizon=8, reward_scale=2)

    def first_score(out, **settings):
        run = metarl.train("rl2", other, out=out, steps=1, validations=0, workers=0, **settings)
        return metarl.evaluate(run, tasks=other, count=100)["return"]

    assert first_score("warm", start_from=source) > 8 > 3 > first_score("cold")
    assert torch.equal(*(t["model/policy.head.layers.0.weight"] for t in (before, tensors("warm"))))
    assert same(tensors(source), before)
    Path(source).rename("elsewhere")
    metarl.resume("warm", tasks=other, steps=10_000)


def test_maml_starts_from_a_multitask_policy_on_another_family():
    train_tiny("multitask", "bandit", "source", steps=300)
    words = ["maml-trpo", "bandit-gaussian", "--tasks.arms", 5, "--steps", 1, "--validations", 0]
    assert command("train", *words, "--start-from", "source", "--out", "run")[0] == 0
    assert torch.equal(*(tensors(run)["model/weights.weight0"] for run in ("source", "run")))


def test_a_few_shot_learner_starts_from_another():
    settings = {"validations": 0, "steps": 100}
    source = metarl.train("reptile", "sinusoid", agent_options={"hidden": [7]}, **settings)
    run = metarl.train(
        "maml", "sinusoid", start_from=source, agent_options={"lr": 1e-9}, **settings
    )
    shared = [name for name in tensors(source) if name.startswith("model/")]
    assert shared and all(
        torch.allclose(tensors(source)[k], tensors(run)[k], atol=1e-6) for k in shared
    )


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["rl2", "navigation", "--start-from", "source"], "observation_space"),
        (["rl2", "bandit", "--start-from", "source", "--agent.memory", 9], "the same network"),
        (["maml-trpo", "bandit", "--start-from", "source"], "the same network"),
        (["random", "bandit", "--start-from", "source"], "an agent that trains"),
        (["rl2", "bandit", "--start-from", "nowhere"], "is not a run"),
    ],
)
def test_a_start_that_does_not_fit_is_refused_before_any_directory(words, error):
    train_tiny("rl2", "bandit", "source", steps=1)
    status, _, errors = command("train", *words)
    assert status == 2 and error in errors and not Path("runs").exists()


@pytest.mark.parametrize(("tested", "held_out"), [(1, False), (5, True)])
def test_tasks_that_the_first_run_trained_on_are_not_held_out(tested, held_out):
    train_tiny("rl2", paying(train=listed(1, 2), validation=listed(3), test=listed(4)), "a", 100)
    train_tiny("rl2", wages(20, 30, horizon=2), "b", 100, start_from="a")
    tasks = paying(train=listed(7), validation=listed(8), test=listed(tested))
    assert score(train_tiny("rl2", tasks, "c", 100, start_from="b"), tasks)["held_out"] is held_out
