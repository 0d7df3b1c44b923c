import copy
import dataclasses

import numpy as np
import pytest
import torch
from helpers import MAML, make, with_garbage
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close
from toys import Guess

from metarl.agents.compute import parallel, pieces
from metarl.agents.gradient.meta_batch import MetaBatch
from metarl.agents.maths.trust_region import flatten
from metarl.agents.mlp_policy import per_task
from metarl.sampling.sampler import Sampler


def double_stages(agent, sampler):
    """Every stage of a meta-batch, with it and the agent in float64."""
    tasks = sampler.draw_tasks(3)
    weights, collected = agent.initial_state(tasks), []
    for stage in range(agent.stages):
        collected.append(sampler.collect(tasks, agent.policy, weights, 4))
        weights = agent.adapt(weights, collected[-1], stage)
    agent.double()
    weights, stages = agent.initial_state(tasks), []
    for stage, episodes in enumerate(collected):
        doubled = {k: getattr(episodes, k).double() for k in ("observation", "action", "reward")}
        stages.append(
            agent.inner_loop.advantages(dataclasses.replace(episodes, **doubled), weights)[0]
        )
        weights = agent.inner_loop.adapt(stages[-1], stage)
    return stages


def adapted_policy(agent, stages):
    return list(agent.policies(MetaBatch(tuple(stages))))[-1]


def subsample(agent, stages, rng):
    return MetaBatch(tuple(stages)).subsample(agent.config.fisher_samples, rng).stages


def central_differences(function, agent):
    start, columns = parameters_to_vector(agent.parameters()).detach(), []
    for nudge in 1e-6 * torch.eye(len(start), dtype=torch.float64):
        values = []
        for vector in (start + nudge, start - nudge):
            vector_to_parameters(vector, agent.parameters())
            values.append(function().detach())
        columns.append((values[0] - values[1]) / 2e-6)
    vector_to_parameters(start, agent.parameters())
    return torch.stack(columns)


def meta_gradient(agent, stages):
    """The gradient that the agent would apply, and the loss that it should be the gradient of."""
    batch = MetaBatch(tuple(stages))
    if hasattr(agent, "loss"):
        batch = agent.with_old_log_probs(batch)
        agent.inner_loop.pieces.backward_rows(agent.loss, batch, agent.meta_parameters)
        loss = lambda: agent.loss(batch)[0].mean()  # noqa: E731
    else:
        batch, _ = agent.meta_gradient(batch)
        loss = lambda: -agent.surrogate_and_kl(batch)[0]  # noqa: E731
    return flatten(parameter.grad for parameter in agent.parameters()), loss


@pytest.mark.parametrize("name", MAML)
@pytest.mark.parametrize("inner_steps", [1, 2])
@pytest.mark.parametrize(("discrete", "learn_inner_lr"), [(False, True), (True, False)])
def test_meta_gradient_matches_finite_differences(name, inner_steps, discrete, learn_inner_lr):
    options = {"inner_steps": inner_steps, "learn_inner_lr": learn_inner_lr, "inner_lr": 0.3}
    agent, sampler = make(name, Guess(discrete, ends_early=True), hidden=[3], **options)
    stages = double_stages(agent, sampler)
    gradient, loss = meta_gradient(agent, stages)
    expected = central_differences(loss, agent)
    assert_close(gradient, expected, atol=1e-7, rtol=1e-5)
    assert (gradient != 0).all()

    agent.config = dataclasses.replace(agent.config, first_order=True)
    first_order, _ = meta_gradient(agent, stages)
    assert (first_order - expected).norm() > 0.02 * expected.norm()


def test_first_order_gradient_is_the_gradient_at_the_adapted_weights():
    agent, sampler = make("maml-pg", Guess(), first_order=True)
    _, query = stages = double_stages(agent, sampler)
    weights = {name: weight.clone().requires_grad_() for name, weight in query.weights.items()}
    log_prob = agent.policy.distribution(weights, query.observation).log_prob(query.action)
    (-(log_prob * query.advantage).mean()).backward()
    expected = flatten(weight.grad.sum(0) for weight in weights.values())
    assert_close(meta_gradient(agent, stages)[0], expected)


def test_inner_step_has_its_closed_form_on_a_linear_policy():
    agent, sampler = make("maml-trpo", "navigation", hidden=[], action_scale=1.0)
    support, query = double_stages(agent, sampler)
    weight, bias, log_std = (agent.weights[k].detach() for k in ("weight0", "bias0", "log_std"))
    score = (support.action - support.observation @ weight - bias) / (2 * log_std).exp()
    gradient = (score * support.advantage.unsqueeze(-1)).sum(1) / support.mask.sum(1, keepdim=True)
    assert_close(query.weights["bias0"][:, 0], bias + 0.1 * gradient)


def test_promp_s_curvature_adds_the_score_s_outer_product():
    promp, sampler = make("promp", Guess(), hidden=[], action_scale=1.0)
    maml, _ = make("maml-pg", Guess(), hidden=[], action_scale=1.0)
    samples = double_stages(promp, sampler)[0][:1]

    def curvature(agent):
        def objective(bias):
            policy = promp.policy.distribution(
                samples.weights | {"bias0": bias}, samples.observation
            )
            return agent.inner_objective(policy, samples).sum()

        return torch.autograd.functional.hessian(objective, samples.weights["bias0"]).item()

    policy = promp.policy.distribution(samples.weights, samples.observation)
    score = ((samples.action - policy.mean) / (2 * policy.log_std).exp()).squeeze(-1)
    expected = (score.square() * samples.advantage).mean().item()
    assert abs(expected) > 1e-3
    assert curvature(promp) - curvature(maml) == pytest.approx(expected)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize(("inner_steps", "kept"), [(1, 10**9), (2, 0)])
def test_fisher_product_is_the_hessian_of_the_kl(discrete, inner_steps, kept, monkeypatch):
    monkeypatch.setitem(pieces.KEPT_ACTIVATIONS, "cpu", kept)
    options = {"hidden": [2], "inner_steps": inner_steps, "inner_lr": 0.5}
    agent, sampler = make("maml-trpo", Guess(discrete, ends_early=True), **options)
    stages = double_stages(agent, sampler)
    old = adapted_policy(agent, stages).detach()

    def kl_gradient():
        kl = stages[-1].task_mean(old.kl(adapted_policy(agent, stages))).mean()
        return flatten(torch.autograd.grad(kl, list(agent.parameters())))

    def matrix():
        product = agent.fisher(MetaBatch(tuple(stages)))
        return torch.stack([product(row) for row in torch.eye(len(explicit), dtype=torch.float64)])

    explicit = central_differences(kl_gradient, agent)
    assert_close(matrix(), explicit, atol=1e-6, rtol=1e-5)
    agent.config = dataclasses.replace(agent.config, first_order=True)
    assert (matrix() - explicit).norm() > 0.02 * explicit.norm()


def test_fisher_subsample_takes_only_real_steps():
    agent, sampler = make("maml-trpo", Guess(horizon=9, ends_early=True), fisher_samples=15)
    stages = double_stages(agent, sampler)
    for whole, part in zip(stages, subsample(agent, stages, np.random.default_rng(0)), strict=True):
        assert not whole.mask.all()
        assert part.mask.tolist() == [[True] * 5] * 3


def test_fisher_subsample_estimates_the_inner_gradient_and_the_query_without_bias():
    agent, sampler = make("maml-trpo", Guess(horizon=9, ends_early=True), fisher_samples=12)
    stages, rng = double_stages(agent, sampler), np.random.default_rng(0)

    def means(support, query):
        weighted = support.task_mean(support.advantage * support.action[..., 0])
        return torch.stack([weighted, query.task_mean(query.action[..., 0])])

    estimates = torch.stack([means(*subsample(agent, stages, rng)) for _ in range(1000)])
    errors = (estimates.mean(0) - means(*stages)).abs()
    assert (errors < 4 * estimates.std(0) / 1000**0.5).all()
    assert (estimates[0] - means(*stages)).abs().max() > 10 * errors.max()


@pytest.mark.parametrize("drift", [1, 4])
def test_trpo_step_improves_within_its_region_even_as_the_normaliser_moves(drift):
    agent, sampler = make("maml-trpo", Guess(), max_kl=0.003)
    sampler = Sampler(Guess(observation_scale=drift))
    batch, episodes, _ = agent.collect(sampler, 0.5)
    normalise, unbounded = agent.policy.normalise, copy.deepcopy(agent)
    raw = [stage.observation * normalise.scale + normalise.shift for stage in batch.stages]
    old = adapted_policy(agent, batch.stages).detach()

    def real_gain_and_kl(agent):
        pairs = zip(batch.stages, map(agent.policy.normalise, raw), strict=True)
        stages = tuple(dataclasses.replace(stage, observation=seen) for stage, seen in pairs)
        return agent.surrogate_and_kl(MetaBatch(stages, old))

    before = normalise.in_use()
    reported = agent.update(batch, episodes, 0.5, sampler.rng)["kl"]
    gain, kl = real_gain_and_kl(agent)
    assert gain > 0 and 0.0002 < kl <= 0.003 and kl == pytest.approx(reported, rel=1e-3)
    assert not torch.equal(normalise.in_use(), before)
    unbounded.update_normaliser(episodes)
    assert (real_gain_and_kl(unbounded)[1] > 0.003) == (drift > 1)


@pytest.mark.parametrize("name", [*MAML, "multitask"])
def test_a_task_adapts_alone_as_in_a_batch(name):
    agent, sampler = make(name, Guess(ends_early=True))
    tasks = sampler.draw_tasks(4)
    state = agent.initial_state(tasks)
    episodes = sampler.collect(tasks, agent.policy, state, 6)
    first = {key: value[:1] for key, value in vars(episodes).items() if torch.is_tensor(value)}
    first.pop("mask", None)
    alone = agent.adapt(agent.initial_state(tasks[:1]), dataclasses.replace(episodes, **first), 0)
    together = agent.adapt(state, episodes, 0)
    assert_close(alone, {name: weight[:1] for name, weight in together.items()})
    assert not torch.allclose(together["bias1"][0], together["bias1"][1])


@pytest.mark.parametrize("name", MAML)
def test_the_learner_rebuilds_the_policy_that_sampled(name):
    agent, sampler = make(name, Guess(ends_early=True), inner_steps=2, learn_inner_lr=True)
    tasks = sampler.draw_tasks(3)
    weights, stages = agent.initial_state(tasks), []
    for stage in range(3):
        episodes = sampler.collect(tasks, agent.policy, weights, 4, deterministic=stage == 2)
        stages.append(agent.inner_loop.advantages(episodes, weights)[0])
        weights = agent.adapt(weights, episodes, stage)
    query = stages[-1]
    assert_close(adapted_policy(agent, stages).mean[query.mask], query.action[query.mask])
    unadapted = agent.policy.distribution(per_task(dict(agent.weights), 3), query.observation)
    assert not torch.allclose(unadapted.mean[query.mask], query.action[query.mask], atol=1e-3)


@pytest.mark.parametrize("name", MAML)
def test_cutting_the_batch_into_chunks_does_not_change_the_update(name, monkeypatch):
    whole, sampler = make(name, Guess(ends_early=True))
    episodes = whole.collect(Sampler(Guess()), 0.5)[1]
    batch = MetaBatch(tuple(double_stages(whole, sampler)))
    cut = copy.deepcopy(whole)
    whole.update(batch, episodes, 0.5, np.random.default_rng(0))
    monkeypatch.setattr(parallel, "CPU_PIECE", 1)
    assert len(cut.inner_loop.pieces.split(batch)) == 3
    cut.update(batch, episodes, 0.5, np.random.default_rng(0))
    assert_close(cut.state_dict(), whole.state_dict(), atol=1e-6, rtol=0)


def test_steps_past_those_of_training_are_scaled():
    agent, sampler = make("maml-pg", Guess(), extra_step_scale=0.25)
    samples = double_stages(agent, sampler)[0]
    moves = [
        agent.inner_loop.adapt(samples, s)["bias1"] - samples.weights["bias1"] for s in range(3)
    ]
    assert_close(moves[1:], [0.25 * moves[0], 0.125 * moves[0]])


def critic_case(**options):
    agent, sampler = make("maml-trpo", Guess(ends_early=True), learned_critic=True, **options)
    tasks = sampler.draw_tasks(4)
    return (
        agent,
        sampler,
        tasks,
        sampler.collect(tasks, agent.policy, agent.initial_state(tasks), 6),
    )


def test_the_learned_critic_s_advantages_line_up_with_the_samples():
    agent, sampler, tasks, episodes = critic_case(gamma=0.0)
    torch.nn.init.zeros_(
        agent.critic.network.layers[-1].weight
    )  # so it predicts one number for a task
    advantage, _ = agent.critic.advantages_then_fit(
        with_garbage(episodes), tasks, agent.policy, 1, 0.5, sampler.rng
    )
    for task, mask in enumerate(episodes.mask):
        reward = episodes.reward[task][mask]
        expected = (reward - reward.mean()) / reward.std(correction=0)
        assert_close(advantage[task, : len(reward)], expected)
        assert not advantage[task, len(reward) :].any()


def test_the_learned_critic_learns_and_leaves_the_policy_alone():
    agent, sampler, tasks, episodes = critic_case(hidden=[32], gamma=0.0)
    seen = dataclasses.replace(episodes, reward=episodes.observation[:, :, :-1, 1])
    start = flatten(agent.meta_parameters).clone()
    explained = [
        agent.critic.advantages_then_fit(seen, tasks, agent.policy, 1, 0.0, sampler.rng)[1]
        for _ in range(60)
    ]
    assert explained[0] < 0.5 and explained[-1] > 0.9
    assert torch.equal(flatten(agent.meta_parameters), start)


def test_the_learned_critic_has_no_say_in_the_inner_step():
    def advantages(learned_critic):
        agent, sampler = make("maml-pg", Guess(), learned_critic=learned_critic)
        return [stage.advantage for stage in agent.collect(sampler, 0.5)[0].stages]

    (inner, outer), (plain_inner, plain_outer) = advantages(True), advantages(False)
    assert torch.equal(inner, plain_inner) and not torch.allclose(outer, plain_outer)
