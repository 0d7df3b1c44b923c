"""Learning beside sampling, and the share of a run that validation takes."""

import copy

import pytest
import torch
from helpers import make, same, tensors, train_tiny
from toys import Guess

from metarl.run.config import resolve


def test_each_batch_is_played_by_the_policy_of_one_update_before():
    agent, sampler = make("rl2", Guess(), overlap=True, lr=0.05)
    start, played, history = sampler.pool.start, [], []

    def watched(world, policy, jobs):
        played.append(copy.deepcopy(policy.state_dict()))
        return start(world, policy, jobs)

    sampler.pool.start, sampler.steps_left = watched, 1e9
    for iteration in range(4):
        history.append(copy.deepcopy(agent.policy.state_dict()))
        sampler.seed(0, iteration)
        agent.train_step(sampler, 0.5)
    assert len(played) == 5  # the last is under way
    assert all(map(same, played[1:], history))
    assert not any(map(same, played, history))


def test_a_lagging_step_is_weighed_by_how_much_likelier_it_now_is():
    agent, sampler = make("rl2", Guess(discrete=True), overlap=True, chunk_steps=1000)
    lagged = copy.deepcopy(agent.lag.policy)
    trials = agent.collect(sampler)

    def stepwise(policy):
        memory, found = policy.memory.initial_state(len(trials.mask)), []
        for inputs, action in zip(trials.inputs.unbind(1), trials.action.unbind(1), strict=True):
            inputs = policy.normalise(inputs)
            output, memory = policy.memory.step(inputs, memory)
            logits = policy.head(torch.cat([output, inputs], dim=1))
            found.append((logits.softmax(1) * action).sum(1))
        return torch.stack(found, dim=1)

    unweighed = type(trials)(**vars(trials) | {"lagged_log_prob": None})
    plain, _ = copy.deepcopy(agent).advantages(unweighed, sampler.horizon)
    weighed, _ = agent.advantages(trials, sampler.horizon)
    ratio = (stepwise(agent.policy) / stepwise(lagged)).detach()
    torch.testing.assert_close(weighed.advantage, plain.advantage * ratio)
    assert not torch.allclose(weighed.advantage, plain.advantage, rtol=0.01)


def test_workers_change_no_batch():
    options = {"steps": 900, "agent_options": {"overlap": True}, "jobs": 2, "first_horizon": 2}
    runs = [train_tiny("rl2", "toys:Guess", str(n), workers=n, **options) for n in (0, 2)]
    assert same(*map(tensors, runs))


@pytest.mark.parametrize("first", [False, True])
def test_a_run_starts_from_one_that_overlapped_or_did_not(first):
    source = train_tiny("rl2", "toys:Guess", "source", agent_options={"overlap": first})
    options = {"overlap": not first, "lr": 1e-9}
    run = train_tiny("rl2", "toys:Guess", agent_options=options, start_from=str(source))
    name = "model/policy.head.layers.0.weight"
    torch.testing.assert_close(tensors(run)[name], tensors(source)[name])


def test_it_is_the_default_only_where_many_workers_would_idle(monkeypatch):
    def overlaps(tasks, agent=(), **settings):
        layer = {"agent": {"name": "rl2", **dict(agent)}, "tasks": tasks, **settings}
        return resolve([layer]).agent.config.overlap

    for cores in (2, 16):
        monkeypatch.setattr("metarl.run.config.usable_cores", lambda cores=cores: cores)
        assert overlaps("ant-dir") == (cores > 2)
        assert overlaps("ant-dir", jobs=8) and not overlaps("ant-dir", jobs=2)
        assert not overlaps("bandit") and not overlaps("ant-dir", {"overlap": False})


@pytest.mark.parametrize(("agent", "episodes"), [("rl2", 1 + 3), ("maml-trpo", 10 + 3)])
@pytest.mark.parametrize("steps", [2_000_000, 8_000_000])
def test_default_validation_plays_under_a_tenth_of_the_budget(agent, episodes, steps):
    def played(**settings):
        run = resolve([{"agent": agent, "tasks": "ml10", "steps": steps, **settings}]).run
        assert run.validations and run.validation_tasks % 10 == 0
        return (run.validations + 1) * run.validation_tasks * episodes * 500

    assert played() < steps / 10
    assert played(validations=10, validation_tasks=100) == 11 * 100 * episodes * 500
