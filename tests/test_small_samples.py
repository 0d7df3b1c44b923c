"""Intervals cover the truth, and luck does not choose a checkpoint."""

import numpy as np
import pytest
import torch
from helpers import tiny, train_tiny
from scipy import stats

import metarl
from metarl.agents.memory import Rl2
from metarl.reporting import statistics
from metarl.run.run_dir import RunDir
from metarl.training.selection import beats


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize("spreads", [(1, 0.1, 0.1), (0.01, 1, 0.1), (0, 0, 1), (0.2, 1, 1)])
def test_intervals_cover_the_truth_without_being_vast(seeds, spreads):
    rng, (by_seed, by_task, noise) = np.random.default_rng(0), spreads
    found = {statistics.mean: [], statistics.interquartile_mean: []}
    for _ in range(500):
        scores = rng.normal(0, by_seed, (seeds, 1)) + rng.normal(0, by_task, 30)
        scores += rng.normal(0, noise, scores.shape)
        for statistic, estimates in found.items():
            estimates.append(statistic(list(scores), same_tasks=True))
    for estimates in found.values():
        value, low, high = np.array(estimates).T
        assert ((low <= 0) & (high >= 0)).mean() >= 0.93
        assert np.median(high - value) < 1.3 * stats.t.ppf(0.975, seeds - 1) * value.std()


def test_with_no_noise_from_tasks_the_interval_is_student_s():
    seeds = np.array([-3.1, 0.4, 0.9, 2.0])
    expected = stats.t.interval(0.95, 3, seeds.mean(), stats.sem(seeds))
    runs = [np.full(5, value) for value in seeds]
    assert statistics.mean(runs, same_tasks=False)[1:] == pytest.approx(expected)
    _, _, low, high = statistics.band([(np.array([0, 1]), run[:2]) for run in runs])
    assert (low[0], high[0]) == pytest.approx(expected)


def test_perfect_success_on_a_few_tasks_is_not_certainty():
    assert statistics.fraction([np.ones(10)] * 3, True)[1:] == pytest.approx((0.722, 1), abs=1e-3)


def test_the_interquartile_mean_ignores_the_tails():
    scores = np.array([-100, 0, 1, 2, 3, 4, 5, 900.0])
    assert statistics.interquartile_mean([scores], True).value == 2.5


def test_curves_are_averaged_where_all_seeds_have_data():
    curves = [(np.array([0, 10]), np.array([0, 10])), (np.array([2, 20]), np.array([0, 0]))]
    steps, mean, _, _ = statistics.band(curves)
    assert (steps.tolist(), mean.tolist()) == ([2, 10], [1, 5])


@pytest.mark.parametrize(("decline", "least", "most"), [(0, 0, 0.07), (2, 0.95, 1)])
def test_the_best_of_ten_wins_only_if_the_latest_is_really_worse(decline, least, most):
    rng, wins = np.random.default_rng(0), []
    for _ in range(1000):
        *earlier, latest = rng.normal(size=(11, 1, 20)) + rng.normal(0, 5, 20)
        wins.append(beats(max(earlier, key=np.mean), latest - decline, rivals=10))
    assert least <= np.mean(wins) <= most


def test_a_lucky_success_or_two_does_not_win():
    best, latest = np.zeros((2, 2, 20))
    best[0, :2], latest[1] = 1, 3
    assert not beats(best, latest, rivals=1)


def test_among_equals_the_default_checkpoint_is_the_latest():
    class Wanders(Rl2):
        """Its favourite arm changes at random, and no arm is better than another."""

        def train_step(self, sampler, progress):
            metrics = super().train_step(sampler, progress)
            torch.nn.init.normal_(self.policy.head.layers[-1].bias, std=9)
            return metrics

    settings = {"steps": 2000, "validations": 20, "validation_tasks": 20, "seed": 1}
    run = train_tiny(
        Wanders, "bandit", agent_options=tiny("rl2"), task_options={"arms": 50}, **settings
    )
    best, latest = (RunDir.open(run).load(which).position.steps for which in ("best", "latest"))
    result = metarl.evaluate(run, tasks=2)
    assert (result["checkpoint"], result["train_steps"]) == ("latest", latest)
    assert metarl.evaluate(run, tasks=2, checkpoint="best")["train_steps"] == best < latest


def test_two_runs_that_tie_by_luck_are_not_certain():
    scores = np.random.default_rng(0).normal(size=100)
    _, low, high = statistics.mean([scores, scores[::-1]], same_tasks=True)
    assert high - low > 2 * 1.96 * scores.std() / 200**0.5
