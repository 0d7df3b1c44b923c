import json
import warnings

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import metarl
from metarl.run import registry

FAMILIES = [
    pytest.param(name, marks=pytest.mark.exhaustive) if name in ("ml45", "mt50") else name
    for name in registry.TASKS
    if not name.startswith("ml1-") or name == "ml1-push"
]
ROWS = 20_000


def rows_of(tasks, task):
    return tasks.make_env([task] * ROWS, np.random.default_rng(0))


def step(env, action):
    return env.step(np.full(ROWS, action), np.ones(ROWS, bool))


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_passes_gymnasium_s_checks_and_ours(name):
    tasks = metarl.make_tasks(name)
    batch = tasks.sample(3, "test")
    assert json.loads(json.dumps(batch)) == batch == tasks.sample(3, "test")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(infinity|symmetric and normalized|having a spec)")
        check_env(tasks.gym_env(batch[0]))
    short = {"horizon": 30} if "horizon" in repr(tasks) and not tasks.sparse_rewards else {}
    assert metarl.check(metarl.make_tasks(name, **short)) == []


@given(st.sampled_from(["bandit", "navigation", "ant-goal"]), st.integers(0, 2**40))
def test_splits_and_adjacent_seeds_share_no_task(name, seed):
    drawn = [
        repr(task)
        for pool in (seed, seed + 1)
        for draw in (seed, seed + 1)
        for split in ("train", "validation", "test")
        for task in metarl.make_tasks(name, seed=pool).sample(4, split, draw)
    ]
    assert len(set(drawn)) == len(drawn)


@pytest.mark.parametrize(("name", "spread"), [("bandit", 0.4), ("bandit-gaussian", 1.0)])
def test_arms_pay_their_means(name, spread):
    env = rows_of(metarl.make_tasks(name, arms=2, pulls=2), {"means": [0.2, 0.8]})
    env.reset()
    first, last = step(env, 0), step(env, 1)
    assert (first.reward.mean(), last.reward.mean()) == pytest.approx((0.2, 0.8), abs=0.02)
    assert first.reward.std() == pytest.approx(spread, abs=0.02)
    assert last.terminated.all() and not first.terminated.any()


@pytest.mark.parametrize(("level", "worse"), [("easy", 0.1), ("medium", 0.25), ("hard", 0.4)])
def test_dependent_arms(level, worse):
    tasks = metarl.make_tasks("bandit-dependent", difficulty=level).sample(2)
    means = sorted(task["means"] for task in tasks)
    np.testing.assert_allclose(means, [[worse, 1 - worse], [1 - worse, worse]])


def test_reading_the_informative_arm_earns_20_55():
    tasks, totals = metarl.make_tasks("bandit-informative"), []
    for task in tasks.sample(10):
        env = tasks.gym_env(task)
        env.reset()
        hint = env.step(10)[1]
        totals.append(hint + sum(env.step(round(10 * hint) - 1)[1] for _ in range(4)))
    assert np.mean(totals) == pytest.approx(20.55)


def test_restless_arms_drift_as_a_gaussian_walk_and_restart():
    env = rows_of(metarl.make_tasks("bandit-restless"), {"means": [0.5, 0.5], "volatility": 0.02})
    env.reset()
    for _ in range(25):
        step(env, 0)
    assert env.means[:, 0].std() == pytest.approx(0.1, abs=0.003)
    np.testing.assert_allclose(env.means.sum(1), 1)
    env.reset()
    assert (env.means == 0.5).all()


def test_two_step_transitions_and_rewards():
    env = rows_of(metarl.make_tasks("two-step"), {"chances": [0.9, 0.1]})
    env.reset()
    choice, outcome = step(env, 1), step(env, 0)
    assert (choice.observation == 2).mean() == pytest.approx(0.75, abs=0.01)
    paid = [outcome.reward[choice.observation == state].mean() for state in (1, 2)]
    assert paid == pytest.approx([0.9, 0.1], abs=0.015)
    assert not choice.reward.any() and not outcome.observation.any()


def test_tabular_mdp_follows_its_tables_and_its_published_random_score():
    tasks = metarl.make_tasks("tabular-mdp")
    (task,) = tasks.sample(1)
    env = rows_of(tasks, task)
    env.reset()
    outcome = step(env, 3)
    visits = np.bincount(outcome.observation, minlength=10) / ROWS
    np.testing.assert_allclose(visits, task["transitions"][0][3], atol=0.012)
    assert outcome.reward.mean() == pytest.approx(task["rewards"][0][3], abs=0.03)
    result = metarl.evaluate(metarl.train("random", "tabular-mdp"), tasks=2000, stages=10)
    assert result["trial_return"] == pytest.approx(100, abs=1.5)


def test_navigation_by_hand():
    env = metarl.make_tasks("navigation").gym_env({"goal": [0.2, -0.05]})
    env.reset()
    assert env.step(np.array([5.0, -0.05]))[1:3] == (pytest.approx(-0.1), False)
    assert env.step(np.array([0.095, 0.0]))[1:3] == (pytest.approx(-0.005), True)
