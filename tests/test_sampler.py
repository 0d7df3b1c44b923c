import random
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make, same, tensors, train_tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toys import Guess, LeftSucceeds, Logged, Ones, OneSolvable

import metarl
from metarl.agents.compute import parallel
from metarl.rl import probe
from metarl.rl.evaluation import score_tasks
from metarl.rl.experiment import grown_horizon
from metarl.run.history import read_history
from metarl.sampling.pools import WorkerPool
from metarl.sampling.sampler import Sampler
from metarl.tasks import problem_of


@pytest.fixture(scope="module")
def pools():
    with closing(WorkerPool(1)) as one, closing(WorkerPool(3)) as three:
        yield [None, one, three]


@pytest.mark.parametrize("name", ["maml-trpo", "rl2"])
@pytest.mark.parametrize("family", ["bandit", "walker-params", "ml1-push"])
def test_workers_do_not_change_a_bit(name, family, pools):
    tasks = metarl.make_tasks(family, **({} if family == "bandit" else {"horizon": 25}))
    outcomes = []
    for pool in pools:
        agent, _ = make(name, tasks)
        agent.train_step(Sampler(tasks, pool, jobs=3), 0.5)
        outcomes.append(agent.state_dict())
    assert same(outcomes[0], outcomes[1]) and same(outcomes[0], outcomes[2])


@pytest.mark.parametrize("name", ["maml-trpo", "rl2", "multitask"])
def test_a_run_depends_on_its_seed_and_not_on_global_generators(name, monkeypatch):
    monkeypatch.setattr(parallel, "CPU_PIECE", 100)  # so that the learner's threads are at work
    runs = []
    for scramble, seed in enumerate([0, 0, 1]):
        random.seed(scramble), np.random.seed(scramble), torch.manual_seed(scramble)
        before = torch.get_rng_state()
        runs.append(tensors(train_tiny(name, Guess(), str(scramble), seed=seed)))
        assert torch.equal(torch.get_rng_state(), before)
    assert same(runs[0], runs[1])
    assert not same(runs[0], runs[2])


def test_tasks_really_run_in_training_never_meet_held_out_ones_or_another_seed_s():
    # Every command also plays a few training tasks, to recognise the distribution.
    probed = {repr(task["tag"]) for task in Logged().sample(probe.TASKS, "train")}

    def run_during(name, action):
        action(Logged(log=str(Path(name).resolve())))
        return set(Path(name).read_text().split()) - probed

    seen = []
    for seed in (0, 1):
        run = f"run{seed}"
        train = lambda tasks: train_tiny("rl2", tasks, run, seed=seed, validations=0)  # noqa: B023, E731
        seen.append(run_during(f"train{seed}", train))
        for split in ("validation", "test"):
            score = lambda tasks: metarl.evaluate(run, tasks=tasks, split=split, seed=seed)  # noqa: B023, E731
            seen.append(run_during(f"{split}{seed}", score))
    assert all(seen)
    assert len(set().union(*seen)) == sum(map(len, seen))


@pytest.mark.parametrize("name", ["maml-trpo", "rl2"])
def test_a_task_stays_the_same_over_its_stages(name):
    agent, sampler = make(name, Guess(discrete=True))
    run, sides = sampler.finish, []

    def spy(*arguments):
        episodes = run(*arguments)
        side = episodes.reward * (episodes.action[..., 1] - episodes.action[..., 0])
        sides.append(side.flatten(1))
        return episodes

    sampler.finish = spy
    agent.train_step(sampler, 0.5)
    sides = torch.cat(sides, dim=1)
    assert (sides == sides[:, :1]).all()
    assert sides[:, 0].sum() == 0


def test_one_solvable_goal_in_twenty_scores_a_twentieth():
    run = train_tiny("rl2", OneSolvable())
    result = metarl.evaluate(run, tasks=OneSolvable(), count=20, per_task=True)
    assert result["success"] == pytest.approx(0.05)
    assert sorted(result["per_task"]["success"])[-1] == [1, 1, 1]
    assert not result["held_out"]


def test_a_three_step_episode_of_reward_one_logs_three():
    run = train_tiny("maml-pg", Ones(horizon=3), steps=200)
    last = read_history(run)[-1]
    assert last["train/return_before"] == last["validation/return_after"] == 3
    assert last["steps"] == 4 * 3 * 3 * 7  # a stage to calibrate, then three iterations of two


@pytest.mark.parametrize("jobs", [1, 3, 7, 100])
def test_any_number_of_jobs_returns_each_task_s_own_episodes(jobs):
    tasks = Guess(discrete=True, ends_early=True)
    agent, _ = make("maml-pg", tasks)
    sampler = Sampler(tasks, jobs=jobs)
    batch = sampler.draw_tasks(3)
    episodes = sampler.collect(batch, agent.policy, agent.initial_state(batch), 5)
    move = episodes.action[..., 1] - episodes.action[..., 0]
    assert torch.equal(episodes.reward, move * batch.features[:, :1, None])
    assert len(episodes.observation[:, :, 0, 1].unique()) == 15


def test_scored_episodes_each_start_from_the_adapted_state():
    class Benchmark(Guess):
        scored_episodes = 3

    agent, sampler = make("rl2", Benchmark())
    collect, calls = sampler.collect, []
    sampler.collect = lambda *arguments: calls.append(arguments) or collect(*arguments)
    scores = score_tasks(agent, sampler, sampler.draw_tasks(2), stages=2)
    memory = calls[-1][2]["memory.hidden"].view(2, 3, -1)
    assert memory.any() and (memory == memory[:, :1]).all()
    assert scores.returns.shape == (2, 2)


def test_deterministic_changes_only_the_last_stage():
    run = train_tiny("rl2", "navigation")
    noisy, quiet = (metarl.evaluate(run, tasks=5, deterministic=flag) for flag in (False, True))
    assert noisy["curve"][:-1] == quiet["curve"][:-1]
    assert noisy["return"] != quiet["return"]
    assert quiet["deterministic"]


@pytest.mark.parametrize("agent", ["maml-trpo", "rl2", "multitask"])
def test_only_training_episodes_are_cut_and_they_end_whole(agent):
    tasks = Ones(horizon=4)  # so a return is a length
    run = train_tiny(agent, tasks, steps=1500, first_horizon=2)
    history = read_history(run)
    lengths = [row["train/return_after"] for row in history]
    assert lengths == sorted(lengths) and (lengths[0], lengths[-1]) == (2, 4)
    assert {row.get("validation/return_after") for row in history} == {None, 4}
    assert metarl.evaluate(run, tasks=tasks, count=2)["return"] == 4


def test_cut_trials_teach_rl2_what_a_shorter_horizon_would():
    def weights(horizon, cut):
        agent, _ = make("rl2", Guess(horizon=3))
        agent.problem = problem_of(Guess(horizon=horizon))
        sampler = Sampler(Guess(horizon=horizon))
        sampler.horizon = cut
        agent.train_step(sampler, 0.5)
        return torch.cat([weight.flatten() for weight in agent.parameters()])

    assert torch.equal(weights(9, cut=3), weights(3, cut=3))
    assert not torch.equal(weights(9, cut=4), weights(3, cut=3))


@given(st.integers(1, 1000), st.integers(1, 1000), st.floats(0, 1), st.floats(0, 1))
def test_the_horizon_only_grows_and_never_passes_the_tasks(first, whole, early, late):
    early, late = (grown_horizon(first, whole, progress) for progress in sorted([early, late]))
    assert min(first, whole) <= early <= late <= whole == grown_horizon(first, whole, 0.95)


def test_training_logs_success_in_each_class():
    row = read_history(train_tiny("rl2", LeftSucceeds(), "flagged", steps=1))[0]
    assert (row["train_success/left"], row["train_success/right"]) == (1, 0)
    assert not any("success" in tag for tag in read_history(train_tiny("rl2", Guess(), steps=1))[0])


def test_the_gain_is_paired_by_task_and_the_steps_add_up_to_the_returns():
    run = train_tiny("rl2", "navigation")
    result = metarl.evaluate(run, tasks=2500, per_task=True)  # in two batches
    first, *_, last = np.array(result["per_task"]["return"]).T
    assert result["gain"] == pytest.approx((last - first).mean())
    assert result["gain_ci"] == pytest.approx(stats.ttest_rel(last, first).confidence_interval())
    returns = [stage["return"] for stage in result["curve"]]
    assert np.sum(result["reward_by_step"], axis=1) == pytest.approx(returns, rel=1e-4)
    assert metarl.evaluate(run, tasks=2, stages=1)["gain"] is None
