import functools

import numpy as np
import pytest
from scipy.optimize import brentq

import metarl
from metarl.agents.baselines.bandit_index import index_table


@pytest.mark.parametrize(
    ("agent", "pulls", "expected"),
    [("random", 100, 50.0), ("thompson", 100, 75.1), ("gittins", 100, 78.5), ("gittins", 10, 6.66)],
)
def test_references_score_their_known_values(agent, pulls, expected):
    run = metarl.train(agent, "bandit", task_options={"pulls": pulls})
    result = metarl.evaluate(run, tasks=20_000)
    assert result["return"] == pytest.approx(expected, abs=0.004 * pulls)
    assert result["train_steps"] == 0


def test_ucb_matches_a_plain_loop_and_its_option_matters():
    rng, totals = np.random.default_rng(0), []
    for means in rng.random((1500, 5)):
        wins, pulls = (rng.random(5) < means).astype(float), np.ones(5)
        for time in range(5, 30):
            arm = np.argmax(wins / pulls + np.sqrt(2 * np.log(time) / pulls))
            wins[arm] += rng.random() < means[arm]
            pulls[arm] += 1
        totals.append(wins.sum())

    def score(**options):
        run = metarl.train("ucb", "bandit", task_options={"pulls": 30}, agent_options=options)
        return metarl.evaluate(run, tasks=10_000)["return"]

    assert score() == pytest.approx(np.mean(totals), abs=0.35)
    assert score(exploration=0.2) > np.mean(totals) + 1


@pytest.mark.parametrize(("left", "wins", "losses"), [(1, 2, 1), (2, 0, 0), (7, 1, 2), (12, 0, 0)])
def test_index_is_the_payment_at_which_one_is_indifferent(left, wins, losses):
    def gain_from_playing(payment):
        @functools.cache
        def play(left, wins, losses):
            if not left:
                return 0
            chance, retire = (wins + 1) / (wins + losses + 2), (left - 1) * payment
            won = 1 + max(retire, play(left - 1, wins + 1, losses))
            return chance * won + (1 - chance) * max(retire, play(left - 1, wins, losses + 1))

        return play(left, wins, losses) - left * payment

    expected = brentq(gain_from_playing, 0, 1)
    assert index_table(12)[left, wins, losses] == pytest.approx(expected, abs=1e-3)
