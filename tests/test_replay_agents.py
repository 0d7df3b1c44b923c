"""VariBAD, PEARL and off-policy RL², against closed forms and PyTorch's own distributions."""

import math
from dataclasses import dataclass

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import OFF_POLICY, make, train_tiny
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions
from torch.testing import assert_close
from toys import Guess, Scripted

import metarl
from metarl.agents.maths import sac
from metarl.agents.maths.beliefs import kl_chain, kl_from_prior, product_of_gaussians
from metarl.agents.maths.distributions import Categorical, Gaussian
from metarl.agents.memory.inputs import input_vector
from metarl.agents.memory.soft_actor_critic import Rows
from metarl.core.actions import ActionPart
from metarl.core.seeding import stream
from metarl.reporting.belief_map import goal_chances

seeds = st.integers(0, 2**31)


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


@given(seeds)
def test_the_posterior_is_the_normalised_product_on_a_grid(seed):
    mean, log_std = normal(seed, 2, 4) / 2
    grid = torch.linspace(-9, 9, 20_001, dtype=torch.float64)
    factors = distributions.Normal(mean, log_std.exp()).log_prob(grid.unsqueeze(1))
    weights = (factors.sum(1) - grid**2 / 2).softmax(0)
    centre = weights @ grid
    precision = (-2 * log_std).exp()
    found = product_of_gaussians(precision.sum(), (precision * mean).sum())
    assert_close(found.mean, centre)
    assert_close(found.log_std.exp() ** 2, weights @ (grid - centre) ** 2)
    assert not torch.isclose(found.log_std.exp() ** 2, 1 / precision.sum())  # the prior counts


@given(seeds)
def test_the_kl_chain_runs_from_the_prior_through_each_belief(seed):
    mean, log_std = normal(seed, 2, 3, 5, 2)
    links = [distributions.Normal(0.0, 1.0)]
    links += [distributions.Normal(mean[:, t], log_std[:, t].exp()) for t in range(5)]
    chain = [distributions.kl_divergence(links[t + 1], links[t]).sum(-1) for t in range(5)]
    found = kl_chain(Gaussian(mean, log_std))
    assert_close(found, torch.stack(chain, dim=1))
    from_prior = kl_from_prior(Gaussian(mean, log_std))
    assert_close(from_prior[:, 0], chain[0])
    assert not torch.allclose(from_prior[:, 1], chain[1])


@given(seeds)
def test_the_squashed_log_probability_is_that_of_a_tanh_transform(seed):
    mean, log_std, noise = normal(seed, 3, 6, 2) / 2
    policy = sac.Squashed(Gaussian(mean, log_std), torch.tensor([True, True]))
    action, log_prob = policy.relaxed_sample(noise)
    base = distributions.Normal(mean, log_std.exp())
    squashed = distributions.TransformedDistribution(base, distributions.TanhTransform())
    assert_close(log_prob, squashed.log_prob(action).sum(-1))
    assert not torch.allclose(log_prob, base.log_prob(action.atanh()).sum(-1))


def test_a_saturated_action_has_a_finite_log_probability():
    policy = sac.Squashed(Gaussian(torch.tensor([40.0]), torch.zeros(1)), torch.tensor([True]))
    _, log_prob = policy.relaxed_sample(torch.zeros(1))
    assert log_prob == pytest.approx(80 - math.log(4) - math.log(2 * math.pi) / 2)


def test_a_relaxed_choice_is_its_chances_with_their_entropy():
    chances = torch.tensor([0.2, 0.8])
    policy = sac.Squashed(Categorical(chances.log()), torch.tensor([False, False]))
    action, log_prob = policy.relaxed_sample(torch.ones(2))
    assert_close((action, -log_prob), (chances, distributions.Categorical(chances).entropy()))


@given(seeds, st.integers(1, 9))
def test_n_step_targets_are_those_of_a_plain_loop(seed, steps):
    reward, value, luck = normal(seed, 3, 7)
    discount = 0.9 * (luck > -1).double() * (torch.arange(7) < 6)
    for start, found in enumerate(sac.n_step_targets(reward, value, discount, steps)):
        total, weight, end = 0, 1, min(start + steps, 7)
        for time in range(start, end):
            total, weight = total + weight * reward[time], weight * discount[time]
        assert found == pytest.approx(total + weight * value[min(end, 6)])


def test_the_entropy_target_counts_only_allowed_options():
    parts = (ActionPart(True, 1, 3), ActionPart(False, 1, 2))
    allowed = torch.tensor([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1]]).bool()
    expected = [0.25 * math.log(3) + 2 * math.log(0.5), 2 * math.log(0.5)]
    assert sac.target_entropy(parts, allowed, 0.25).tolist() == pytest.approx(expected)


@dataclass
class Patience(metarl.TaskDistribution):
    """Action 0 takes 1 and ends the episode. Action 1 waits, and at the third step takes 3."""

    cheap, horizon = True, 3
    observation_space, action_space = Box(-9, 9, (2,), np.float64), Discrete(2)

    def draw(self, rng):
        return {}

    def make_env(self, tasks, rng):
        def rule(time, tasks, action):
            return {"reward": np.where(action, 3.0 * (time == 3), 1.0), "terminated": action == 0}

        return Scripted(tasks, rng, rule)


@pytest.mark.parametrize(("gamma", "waiting"), [(0.8, [1.92, 2.4, 3]), (0.4, [0.48, 1.2, 3])])
def test_q_on_a_tiny_mdp_is_that_of_value_iteration(gamma, waiting):
    options = {"episodes": 1, "cell": "none", "gamma": gamma, "n_steps": 1, "exploration": 0.9}
    options |= {"tasks_per_batch": 64, "hidden": [16], "critic_hidden": [32], "lr": 0.01}
    options |= {"reuse": 8, "pass_steps": 512, "minibatch_steps": 128}
    run = train_tiny("rl2-sac", Patience(), steps=6000, agent_options=options, validations=0)
    agent = metarl.load(run).agent
    sampler = metarl.Sampler(Patience())
    state, found = agent.initial_state(sampler.draw_tasks(1)), []
    for time in range(3):
        inputs = input_vector(torch.tensor([[time, 0.0]]), state, agent.config)
        remaining = (1 - gamma ** (3 - time)) / (1 - gamma**3)
        clock = torch.tensor([[remaining, 1 - time / 3]]).expand(2, -1)
        features, _ = agent.policy(agent.policy.normalise(inputs).expand(2, 1, -1), {})
        rows = Rows(features[:, 0], clock, *[torch.eye(2)] * 3)
        scale = agent.sac.return_scale
        standard = agent.sac.q(agent.sac.critic, rows, rows.action).mean(0)
        found.append((agent.sac.span * (scale.shift * remaining + scale.scale * standard)).tolist())
        state = agent.policy.observe(
            state, torch.tensor([[[0.0, 1]]]), torch.zeros(1, 1), torch.tensor([[False]])
        )
    assert_close(torch.tensor(found), torch.tensor([[1, 1, 1], waiting]).T, atol=0.15, rtol=0)


@dataclass
class Push(Patience):
    """One step, which pays its action."""

    horizon, action_space = 1, Box(-1, 1, (1,), np.float32)

    def make_env(self, tasks, rng):
        return Scripted(tasks, rng, lambda time, tasks, action: {"reward": action[:, 0]})


@pytest.mark.parametrize("penalty", [0.0, 6.0])
def test_the_action_penalty_moves_the_best_action_to_its_closed_form(penalty):
    options = {"episodes": 1, "cell": "none", "action_penalty": penalty, "exploration": 0.1}
    options |= {"tasks_per_batch": 64, "hidden": [16], "critic_hidden": [32], "reuse": 32}
    options |= {"lr": 0.01, "minibatch_steps": 64}
    run = train_tiny("rl2-sac", Push(), steps=4000, agent_options=options, validations=0)
    spread = float(metarl.load(run).agent.sac.return_scale.scale)
    best = 1 / (2 * penalty * spread) if penalty else 1  # of a / spread − λa²
    found = metarl.evaluate(run, tasks=Push(), count=200)["return"]
    assert found == pytest.approx(best, abs=0.1) and (best < 0.6 or not penalty)


def recorded(name, tasks, **options):
    """An agent, the states that it acted from, and the same trials as it would replay them."""
    agent, sampler = make(name, tasks, **options)
    sampler.keeps_states, played = True, []
    run = sampler.finish
    sampler.finish = lambda *arguments: played.append(run(*arguments)) or played[-1]
    added = []
    agent.replay_store.add_trials, agent.fit_scales = added.append, lambda *_: None
    agent.collect(sampler)
    return agent, played[0], added[0]


def test_pearl_learns_from_the_posterior_that_it_drew_its_last_episode_from():
    agent, episodes, trials = recorded("pearl", Guess(horizon=6, ends_early=True), context_steps=0)
    inputs = agent.policy.normalise(trials.inputs)
    learned = agent.posterior(trials, inputs, agent.policy.perceive(inputs, None), stream(0))

    def acted(episode):
        sums = (episodes.states[name][:, episode, 0] for name in ("precision", "weighted_mean"))
        return product_of_gaussians(*sums).parameters

    assert_close(learned.parameters, acted(2))
    assert not torch.allclose(learned.mean, acted(1)[0], atol=1e-3)
    assert not any(parameter.any() for parameter in acted(0))  # the prior


def test_pearl_keeps_one_z_for_a_whole_episode():
    z = recorded("pearl", Guess())[1].states["z"]
    assert (z == z[:, :, :1]).all() and (z[:, 0] != z[:, 1]).all()


@pytest.mark.parametrize("cell", ["lstm", "mean", "attention"])
def test_varibad_learns_from_the_beliefs_that_it_acted_on(cell):
    agent, episodes, trials = recorded("varibad", Guess(ends_early=True), cell=cell)
    learned, _ = agent.policy.beliefs(agent.policy.normalise(trials.inputs), None)
    acted = agent.policy.belief_in(episodes.states)
    assert_close(learned.mean[trials.mask], acted.mean[episodes.mask], atol=1e-5, rtol=1e-4)


def test_ppo_never_moves_varibad_s_encoder():
    agent, sampler = make("varibad", Guess())
    agent.vae_optimiser.defaults["lr"] = 0
    before = {name: weight.clone() for name, weight in agent.policy.named_parameters()}
    agent.train_step(sampler, 0.5)
    moved = {n.split(".")[0] for n, w in agent.policy.named_parameters() if (w != before[n]).any()}
    assert moved == {"head", "log_std"}


def test_the_novelty_bonus_fades_where_the_agent_has_been():
    agent, _ = make("varibad", Guess(), novelty_bonus=1.0)
    here, there = normal(0, 2, 50, 1, agent.policy.feature_size).float() / 10
    there, mask = there + 1, torch.ones(50, 1, dtype=torch.bool)
    for _ in range(100):
        agent.hyperx.update(here, mask, stream(0))
    both, masks = torch.cat([here, there]), torch.cat([mask, mask])
    bonus = agent.hyperx.bonus(both, torch.ones(100, 1), masks, progress=0)
    assert bonus[:50].mean() < bonus[50:].mean() / 10
    assert not agent.hyperx.bonus(both, torch.ones(100, 1), masks, progress=1).any()


@pytest.mark.parametrize("sees_task", [True, False])
def test_sac_without_memory_needs_to_be_shown_its_task(sees_task):
    options = {"cell": "none", "sees_task": sees_task, "episodes": 1, "lr": 0.01}
    options |= {"tasks_per_batch": 64, "hidden": [16], "critic_hidden": [32], "reuse": 16}
    tasks = Guess(horizon=1)
    run = train_tiny("rl2-sac", tasks, steps=4000, agent_options=options, validations=0)
    assert (metarl.evaluate(run, tasks=tasks, count=200)["return"] > 0.7) == sees_task


@pytest.mark.parametrize("name", OFF_POLICY)
def test_actions_without_bounds_are_refused(name):
    tasks = Guess()
    tasks.action_space = Box(-np.inf, np.inf, (1,))
    with pytest.raises(metarl.UsageError, match="needs actions with bounds"):
        make(name, tasks)


@pytest.mark.exhaustive
def test_the_belief_about_a_room_narrows_onto_the_goal_and_is_filmed():
    room = {"size": 3, "horizon": 8}
    settings = {"steps": 300_000, "validations": 0, "agent_options": {"tasks_per_batch": 64}}
    run = metarl.train("varibad", "gridworld", task_options=room, **settings)
    agent, trials = metarl.load(run).agent, metarl.record(run, count=10)
    places = metarl.make_tasks("gridworld", **room).make_env(trials.tasks, stream(0)).places()
    right = []
    for index, task in enumerate(trials.tasks):
        beliefs = torch.from_numpy(trials.states["memory.belief"][index])
        first, last = (
            goal_chances(agent, {"memory.belief": belief[None]}, places)
            for belief in (beliefs[0, 0], beliefs[-1, -1])
        )
        assert (first > 0.3).sum() >= 4
        right.append(np.flatnonzero(last > 0.5).tolist() == [3 * task["goal"][0] + task["goal"][1]])
    assert np.mean(right) >= 0.8

    def tinted(film):
        frame = iio.imread(film, index=0)[48:].astype(int)
        return (frame[..., 0] - frame[..., 1] > 15).mean()

    assert tinted(metarl.video(run, "belief.gif")) > 0.1
    assert tinted(metarl.video(train_tiny("rl2", "gridworld"), "plain.gif")) < 0.01
