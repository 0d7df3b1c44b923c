import copy
import dataclasses

import numpy as np
import pytest
import torch
from helpers import MAML, make, with_garbage
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close
from toys import Guess

from metarl.agents import maml_trpo, parallel
from metarl.agents.mlp_policy import per_task
from metarl.agents.trust_region import flatten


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
        stages.append(agent.prepare(dataclasses.replace(episodes, **doubled), weights)[0])
        weights = agent.adapt_detached(stages[-1], stage)
    return stages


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
    if hasattr(agent, "scored"):
        scored = agent.scored(stages)
        parallel.accumulate_gradients(lambda s: agent.loss(s, 3), [scored], agent.parameters())
        loss = lambda: agent.loss(scored, 3)[0]  # noqa: E731
    else:
        old, _ = agent.backward_policy_gradient(stages)
        loss = lambda: -agent.compare(stages, old)[0]  # noqa: E731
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
    samples = double_stages(promp, sampler)[0].of_tasks(slice(1))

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
    monkeypatch.setitem(maml_trpo.KEPT_ACTIVATIONS, "cpu", kept)
    options = {"hidden": [2], "inner_steps": inner_steps, "inner_lr": 0.5}
    agent, sampler = make("maml-trpo", Guess(discrete, ends_early=True), **options)
    stages = double_stages(agent, sampler)
    old = agent.adapted_policy(stages).detach()

    def kl_gradient():
        kl = stages[-1].task_mean(old.kl(agent.adapted_policy(stages))).mean()
        return flatten(torch.autograd.grad(kl, list(agent.parameters())))

    def matrix():
        product = agent.fisher(stages)
        return torch.stack([product(row) for row in torch.eye(len(explicit), dtype=torch.float64)])

    explicit = central_differences(kl_gradient, agent)
    assert_close(matrix(), explicit, atol=1e-6, rtol=1e-5)
    agent.config = dataclasses.replace(agent.config, first_order=True)
    assert (matrix() - explicit).norm() > 0.02 * explicit.norm()


def test_fisher_subsample_takes_only_real_steps():
    agent, sampler = make("maml-trpo", Guess(horizon=9, ends_early=True), fisher_samples=15)
    stages = double_stages(agent, sampler)
    for whole, part in zip(stages, agent.subsample(stages, np.random.default_rng(0)), strict=True):
        assert not whole.mask.all()
        assert part.mask.tolist() == [[True] * 5] * 3


def test_fisher_subsample_estimates_the_inner_gradient_and_the_query_without_bias():
    agent, sampler = make("maml-trpo", Guess(horizon=9, ends_early=True), fisher_samples=12)
    stages, rng = double_stages(agent, sampler), np.random.default_rng(0)

    def means(support, query):
        weighted = support.task_mean(support.advantage * support.action[..., 0])
        return torch.stack([weighted, query.task_mean(query.action[..., 0])])

    estimates = torch.stack([means(*agent.subsample(stages, rng)) for _ in range(1000)])
    errors = (estimates.mean(0) - means(*stages)).abs()
    assert (errors < 4 * estimates.std(0) / 1000**0.5).all()
    assert (estimates[0] - means(*stages)).abs().max() > 10 * errors.max()


def test_trpo_step_improves_within_its_region():
    agent, sampler = make("maml-trpo", Guess(), max_kl=0.003)
    stages = double_stages(agent, sampler)
    old = [agent.adapted_policy(stages).detach()]
    agent.outer_step(stages, 0.5, sampler.rng)
    gain, kl = agent.compare(stages, old)
    assert gain > 0
    assert 0.001 < kl <= 0.003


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
        stages.append(agent.prepare(episodes, weights)[0])
        weights = agent.adapt(weights, episodes, stage)
    query = stages[-1]
    assert_close(agent.adapted_policy(stages).mean[query.mask], query.action[query.mask])
    unadapted = agent.policy.distribution(per_task(dict(agent.weights), 3), query.observation)
    assert not torch.allclose(unadapted.mean[query.mask], query.action[query.mask], atol=1e-3)


@pytest.mark.parametrize("name", MAML)
def test_cutting_the_batch_into_chunks_does_not_change_the_update(name, monkeypatch):
    whole, sampler = make(name, Guess(ends_early=True))
    stages = double_stages(whole, sampler)
    cut = copy.deepcopy(whole)
    whole.outer_step(stages, 0.5, np.random.default_rng(0))
    monkeypatch.setattr(parallel, "CPU_PIECE", 1)
    assert len(cut.chunks(stages)) == 3
    cut.outer_step(stages, 0.5, np.random.default_rng(0))
    assert_close(cut.state_dict(), whole.state_dict(), atol=1e-6, rtol=0)


def test_steps_past_those_of_training_are_scaled():
    agent, sampler = make("maml-pg", Guess(), extra_step_scale=0.25)
    samples = double_stages(agent, sampler)[0]
    moves = [agent.adapt_detached(samples, s)["bias1"] - samples.weights["bias1"] for s in range(3)]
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
    torch.nn.init.zeros_(agent.critic.layers[-1].weight)  # so it predicts one number for a task
    advantage, _ = agent.critic_advantages(with_garbage(episodes), tasks, 1, 0.5, sampler.rng)
    for task, mask in enumerate(episodes.mask):
        reward = episodes.reward[task][mask]
        expected = (reward - reward.mean()) / reward.std(correction=0)
        assert_close(advantage[task, : len(reward)], expected)
        assert not advantage[task, len(reward) :].any()


def test_the_learned_critic_learns_and_leaves_the_policy_alone():
    agent, sampler, tasks, episodes = critic_case(hidden=[32], gamma=0.0)
    seen = dataclasses.replace(episodes, reward=episodes.observation[:, :, :-1, 1])
    start = flatten(agent.meta_parameters).clone()
    explained = [agent.critic_advantages(seen, tasks, 1, 0.0, sampler.rng)[1] for _ in range(60)]
    assert explained[0] < 0.5 and explained[-1] > 0.9
    assert torch.equal(flatten(agent.meta_parameters), start)


def test_the_learned_critic_has_no_say_in_the_inner_step():
    def advantages(learned_critic):
        agent, sampler = make("maml-pg", Guess(), learned_critic=learned_critic)
        agent.outer_step = lambda stages, *_: {"stages": stages}
        return [stage.advantage for stage in agent.train_step(sampler, 0.5)["stages"]]

    (inner, outer), (plain_inner, plain_outer) = advantages(True), advantages(False)
    assert torch.equal(inner, plain_inner) and not torch.allclose(outer, plain_outer)
