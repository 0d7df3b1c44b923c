import copy
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import RECURRENT, make
from torch.testing import assert_close
from toys import Guess

from metarl.agents.compute import parallel
from metarl.agents.maths import ppo
from metarl.agents.maths.distributions import Gaussian
from metarl.run.config import resolve


def as_trials(agent, episodes, tasks):
    """What the agent would collect, had the sampler given it these."""
    return agent.finish(SimpleNamespace(finish=lambda _: episodes), SimpleNamespace(tasks=tasks))


def trial(agent, sampler, count=5):
    tasks = sampler.draw_tasks(count)
    return sampler.collect_trial(tasks, agent.policy, agent.initial_state(tasks), 3), tasks


@pytest.mark.parametrize("name", RECURRENT)
@pytest.mark.parametrize(
    ("cell", "count"), [("lstm", 5), ("lstm", 1000), ("gru", 5), ("lstm+max", 5), ("attention", 5)]
)
@pytest.mark.parametrize("discrete", [False, True])
def test_replayed_memory_gives_the_probabilities_that_sampled(name, cell, count, discrete):
    options = {"cell": cell, "chunk_steps": 2, "encoder": [4], "pair_inputs": discrete}
    options |= {"reward_unit": 0.1 * (cell == "gru"), "slope_inputs": count == 5}
    agent, sampler = make(name, Guess(discrete, ends_early=True), **options)
    tasks, log_probs = sampler.draw_tasks(count), []
    episodes = sampler.collect_trial(tasks, agent.policy, agent.initial_state(tasks), 3)

    # The policy's own step-by-step path, one task at a time, is the reference.
    policy = copy.deepcopy(agent.policy)
    seen, distribution = [], policy.distribution
    policy.distribution = lambda *given: seen.append(distribution(*given)) or seen[-1]
    with torch.no_grad():
        for task in range(5):
            state = policy.initial_state(1)
            for episode, length in enumerate(episodes.length[task].tolist()):
                for time in range(length):
                    at = (slice(task, task + 1), slice(episode, episode + 1), time)
                    _, state = policy.act(episodes.observation[at], state, None)
                    log_probs.append(seen[-1].log_prob(episodes.action[at]).item())
                    ended = torch.tensor([[time + 1 == length]])
                    state = policy.observe(state, episodes.action[at], episodes.reward[at], ended)
            for key in policy.memory_keys:
                assert_close(state[key][0], episodes.memory[key][task])

    chunks, _ = agent.advantages(as_trials(agent, episodes, tasks), sampler.horizon)
    replayed = chunks.log_prob[chunks.mask][: len(log_probs)]
    assert_close(replayed, torch.tensor(log_probs))
    assert agent.gradient_step(chunks, 0.5)["kl"] < 1e-10  # the ratio is 1 before the update
    assert agent.gradient_step(chunks, 0.5)["kl"] > 1e-10


def test_an_episode_s_first_step_sees_the_last_one_s_end():
    agent, sampler = make("rl2", Guess(discrete=True))
    episodes, tasks = trial(agent, sampler)
    inputs = as_trials(agent, episodes, tasks).inputs  # observation 2, action 2, reward, ...
    assert not inputs[:, 0, 2:].any()
    assert torch.equal(inputs[:, 4, 2:4], episodes.action[:, 0, 3])
    assert torch.equal(inputs[:, 4, 4], episodes.reward[:, 0, 3])
    assert inputs[0, :, -2].tolist() == [0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0]
    assert not any(value.any() for value in agent.initial_state(tasks).values())


def test_a_reward_unit_changes_what_is_seen_and_not_what_is_earned():
    agent, sampler = make("rl2", Guess(discrete=True), reward_unit=0.01)
    episodes, tasks = trial(agent, sampler)
    trials, earned = as_trials(agent, episodes, tasks), episodes.reward.flatten(1)
    assert torch.equal(trials.reward, earned)
    assert_close(trials.inputs[:, 1:, 4], earned[:, :-1] * np.log(100 + np.sqrt(10_001)))


def test_slope_inputs_average_to_the_reward_s_gradient_and_skip_resets():
    agent, sampler = make("rl2", Guess(horizon=200), slope_inputs=True)
    episodes, tasks = trial(agent, sampler, count=20)
    position = torch.randn(episodes.observation.shape, generator=torch.Generator().manual_seed(0))
    position, gradient = position.cumsum(2), torch.tensor([3.0, -1.0])  # a random walk on a plane
    walk = dataclasses.replace(episodes, observation=position, reward=position[:, :, 1:] @ gradient)
    slopes = as_trials(agent, walk, tasks).inputs[..., -3:-1]
    assert_close(slopes.mean((0, 1)), gradient, atol=0.2, rtol=0)
    assert not slopes[:, [0, 1, 200, 201, 400, 401]].any() and slopes[:, 202].all()


@pytest.mark.parametrize("name", RECURRENT)
def test_returns_cross_episode_ends_and_stop_at_the_trial_s(name):
    agent, sampler = make(name, Guess(ends_early=True), gamma=0.5, gae_lambda=1.0)
    episodes, tasks = trial(agent, sampler, count=20)
    assert episodes.terminated.any() and not episodes.terminated[:, -1].all()
    chunks, _ = agent.advantages(as_trials(agent, episodes, tasks), sampler.horizon)
    # With λ = 1 the critic's target is the plain return, unless something was bootstrapped.
    steps_left, rate = (
        2 - 0.5 ** (11 - torch.arange(chunks.mask.shape[1])),
        agent.critic.return_scale,
    )
    targets = steps_left * rate.shift + steps_left[0] * rate.scale * chunks.value_target
    for task in range(20):
        rewards = episodes.reward[task][episodes.mask[task]].tolist()
        expected = [
            sum(reward * 0.5**lag for lag, reward in enumerate(rewards[start:]))
            for start in range(len(rewards))
        ]
        assert targets[task, : len(rewards)].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", RECURRENT)
def test_a_reward_in_episode_two_changes_the_advantages_of_episode_one(name):
    agent, sampler = make(name, Guess())
    episodes, tasks = trial(agent, sampler)
    richer = episodes.reward.clone()
    richer[0, 1, 0] += 5
    before, after = (
        copy.deepcopy(agent)
        .advantages(as_trials(agent, version, tasks), sampler.horizon)[0]
        .advantage
        for version in (episodes, dataclasses.replace(episodes, reward=richer))
    )
    assert (after[0, :4] > before[0, :4] + 0.1).all()


def test_a2c_gradient_matches_finite_differences_of_its_loss():
    options = {"max_gradient_norm": 1e9, "entropy_bonus": 0.1, "cell": "gru", "lr": 1e-30}
    agent, sampler = make("rl2-a2c", Guess(ends_early=True), task_prediction=0.5, **options)
    chunks, _ = agent.advantages(as_trials(agent, *trial(agent, sampler)), sampler.horizon)
    chunks = chunks.map(lambda v: v.double() if v.is_floating_point() else v)
    agent.double().gradient_step(chunks, 0.5)
    for parameter, gradient in [(p, p.grad.clone()) for p in agent.parameters()]:
        losses = []
        for nudge in (1e-6, -2e-6, 1e-6):
            parameter.data.view(-1)[0] += nudge
            losses.append(agent.gradient_step(chunks, 0.5)["loss"].item())
        assert gradient.view(-1)[0] == pytest.approx((losses[0] - losses[1]) / 2e-6, abs=1e-7)
        assert gradient.any()


@pytest.mark.parametrize("name", RECURRENT)
def test_long_trials_pass_through_the_network_in_bounded_pieces(name, monkeypatch):
    monkeypatch.setattr(parallel, "CPU_PIECE", 20_000)
    agent, sampler = make(name, Guess(horizon=500), episodes=10, tasks_per_batch=2)
    tasks = sampler.draw_tasks(2)
    episodes = sampler.collect_trial(tasks, agent.policy, agent.initial_state(tasks), 10)
    sizes = []
    agent.policy.memory.register_forward_pre_hook(lambda _, x: sizes.append(x[0].shape[:2].numel()))
    agent.update(
        agent.advantages(as_trials(agent, episodes, tasks), sampler.horizon)[0], 0.5, sampler.rng
    )
    assert max(sizes) <= 64 * 50 < episodes.mask[0].sum() == 5000


@pytest.mark.parametrize("name", RECURRENT)
def test_cutting_the_batch_into_pieces_does_not_change_the_gradient(name, monkeypatch):
    whole, sampler = make(name, Guess(ends_early=True), chunk_steps=3)
    cut, trials = copy.deepcopy(whole), as_trials(whole, *trial(whole, sampler, count=80))
    whole.gradient_step(whole.advantages(trials, sampler.horizon)[0], 0.5)
    monkeypatch.setattr(parallel, "CPU_PIECE", 1)
    cut.gradient_step(cut.advantages(trials, sampler.horizon)[0], 0.5)
    assert_close([p.grad for p in cut.parameters()], [p.grad for p in whole.parameters()])


def test_paired_inputs_file_each_reward_under_the_state_and_action_that_earned_it():
    agent, sampler = make("rl2", "tabular-mdp", pair_inputs=True)
    episodes, tasks = trial(agent, sampler)
    filed = as_trials(agent, episodes, tasks).inputs[0, 1:, -51:-1]
    state, action = episodes.observation[0, :, :-1].argmax(-1), episodes.action[0].argmax(-1)
    expected = torch.zeros(30, 10, 5)
    expected[range(30), state.flatten(), action.flatten()] = episodes.reward[0].flatten()
    assert torch.equal(filed, expected.flatten(1)[:-1])


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_memory_steps_make_an_untrained_cell_remember(cell):
    def kept(steps):
        options = {"name": "rl2", "cell": cell, "memory_steps": steps}
        policy = resolve([{"agent": options, "tasks": "bandit"}]).agent.policy
        inputs = torch.zeros(2, 100, len(policy.normalise.mean))
        start = torch.eye(2)[:, :1].repeat(1, policy.memory_size)
        _, state = policy(inputs, dict.fromkeys(policy.memory.initial_state(2), start))
        memory = torch.cat(list(state.values()), dim=1)
        return (memory[0] - memory[1]).abs().mean()

    assert kept(200) > 0.1 > 100 * kept(0)


def test_the_overshoot_penalty_touches_only_means_outside_the_box():
    policy = Gaussian(torch.tensor([[0.9, -1.0], [3.0, -1.5]]), torch.zeros(2))
    config = ppo.PpoConfig(overshoot_penalty=2.0)
    loss = ppo.actor_critic_loss(torch.zeros(2), policy, torch.zeros(2), config, 0.0)["loss"]
    assert loss.tolist() == [0, 2 * (2**2 + 0.5**2)]


def test_the_task_s_features_never_reach_the_actor():
    agent, sampler = make("rl2", Guess(), critic_sees_task=True, task_prediction=1.0)
    episodes, tasks = trial(agent, sampler)
    trials = as_trials(agent, episodes, tasks)
    told, misled = (
        copy.deepcopy(agent).advantages(dataclasses.replace(trials, task=task), sampler.horizon)[0]
        for task in (tasks.features, tasks.features.roll(1, 0))
    )
    assert torch.equal(told.log_prob, misled.log_prob)
    assert not np.allclose(told.advantage, misled.advantage)


@pytest.mark.parametrize(
    ("cell", "steps", "remembers"),
    [("max", 0, True), ("attention", 0, True), ("attention", 300, False), ("lstm", 0, False)],
)
def test_a_cue_outlasts_a_long_corridor_only_in_a_memory_that_reaches_it(cell, steps, remembers):
    agent = {"name": "rl2", "cell": cell, "memory_steps": steps}
    policy = resolve([{"agent": agent, "tasks": {"name": "t-maze", "length": 400}}]).agent.policy
    inputs = torch.zeros(2, 400, len(policy.normalise.mean))
    inputs[:, 0, 1] = torch.tensor([10.0, -10.0])
    up, down = policy.memory(inputs, policy.memory.initial_state(2))[0][:, -1]
    assert ((up - down).abs().max() > 1e-4) == remembers
