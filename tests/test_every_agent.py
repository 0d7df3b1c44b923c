"""What must hold for each agent."""

import copy
import typing

import numpy as np
import pytest
import torch
from helpers import (
    MAML,
    OFF_POLICY,
    REPLAYING,
    TRAINABLE,
    make,
    same,
    tensors,
    train_tiny,
    with_garbage,
)
from toys import Exploding, Guess, Lopsided

import metarl
from metarl.agents.memory.policy import RecurrentPolicy
from metarl.core.options import option_fields
from metarl.rl.evaluation import score_tasks
from metarl.run import registry

BERNOULLI = ["bandit", "bandit-dependent", "bandit-restless"]
QUICK = ["bandit", "two-step", "navigation", "hopper-params", "ml1-reach"]
FAMILIES = [name for name in registry.TASKS if not name.startswith("ml1-") or name in QUICK]


@pytest.mark.parametrize(
    "family", [f if f in QUICK else pytest.param(f, marks=pytest.mark.exhaustive) for f in FAMILIES]
)
def test_any_agent_runs_on_any_family_or_is_refused_in_a_line(family, tmp_path):
    short = {"horizon": 6} if "horizon" in repr(metarl.make_tasks(family)) else {}
    for agent in registry.AGENTS:
        if agent in ("thompson", "ucb", "gittins") and family not in BERNOULLI:
            with pytest.raises(
                metarl.UsageError, match=r"^\w+ plays only Bernoulli bandits[^\n]*$"
            ):
                train_tiny(agent, family, agent, task_options=short)
            assert not (tmp_path / agent).exists()
            continue
        steps = 40 * metarl.make_tasks(family, **short).horizon
        run = train_tiny(agent, family, agent, steps, task_options=short, validations=1)
        result = metarl.evaluate(run, tasks=2, workers=0, per_task=True)
        returns = np.array(result["per_task"]["return"])[:, -1]
        # Student's interval for two scores is their mean ± 12.706 times half their difference.
        half = 12.70620473617 * abs(returns[0] - returns[1]) / 2
        assert result["return_ci"] == pytest.approx([returns.mean() - half, returns.mean() + half])
        assert (result["train_steps"] >= steps) == (agent in TRAINABLE)


LEARNING = {
    **{name: {"tasks_per_batch": 6, "episodes": 10, "inner_lr": 0.05} for name in MAML},
    "rl2": {"tasks_per_batch": 32, "episodes": 2, "lr": 0.01},
    "rl2-a2c": {"tasks_per_batch": 16, "episodes": 2, "lr": 0.02},
    "rl2-sac": {"tasks_per_batch": 16, "episodes": 2, "critic_hidden": [32], "lr": 0.01},
    "varibad": {
        "tasks_per_batch": 32,
        "episodes": 2,
        "lr": 0.01,
        "vae_lr": 0.02,
        "pass_steps": 128,
    },
    "oracle": {"tasks_per_batch": 64, "lr": 0.02},
}
LEARNING["rl2-sac"] |= {"encoder_lr": 0.01, "reuse": 4, "pass_steps": 256, "minibatch_steps": 128}
LEARNING["pearl"] = LEARNING["rl2-sac"]
LEARNING["maml-pg"] |= {"lr": 0.04, "tasks_per_batch": 4}
LEARNING["promp"] |= {"lr": 0.01, "tasks_per_batch": 4}


def learn(agent, tasks, steps=None, **options):
    steps = steps or (40_000 if agent in MAML else 12_000)
    options = LEARNING.get(agent, {}) | {"hidden": [16]} | options
    run = train_tiny(agent, tasks, steps=steps, agent_options=options, validations=0)
    return metarl.evaluate(run, tasks=tasks, count=200, device="cpu")


@pytest.mark.parametrize("agent", LEARNING)
@pytest.mark.parametrize("discrete", [False, True])
def test_each_agent_learns_what_needs_adaptation(agent, discrete):
    # The inner rate is too small to help an untrained policy, so the outer step has to learn.
    options = {"activation": "relu"} if discrete and agent in MAML else {}
    result = learn(agent, Guess(discrete), **options)
    assert abs(result["random"]["return"]) < 0.4
    assert result["return"] > 2  # of a possible 4


@pytest.mark.parametrize("agent", MAML)
def test_untrained_maml_does_not_pass_the_learning_test(agent):
    assert learn(agent, Guess(), steps=1)["return"] < 1.2


@pytest.mark.parametrize("agent", ["rl2", "maml-trpo", "oracle", *REPLAYING])
@pytest.mark.parametrize("scale", [1e-5, 1e5])
def test_learning_does_not_depend_on_scale(agent, scale):
    tasks = Guess(reward_scale=scale, observation_scale=1 / scale)
    assert learn(agent, tasks)["return"] / scale > 2


def test_rl2_without_memory_or_last_outcome_falls_to_chance(monkeypatch):
    assert learn("rl2", Guess())["return"] > 2
    monkeypatch.setattr(
        RecurrentPolicy, "observe", lambda self, state, *_: self.initial_state(len(state["reward"]))
    )
    assert abs(metarl.evaluate("run", tasks=Guess(), count=200)["return"]) < 0.4


def test_multitask_cannot_know_the_task_until_it_is_fine_tuned():
    result = learn("multitask", Guess(), 3000, tasks_per_batch=64, episodes=20, inner_lr=2.0)
    assert abs(result["curve"][0]["return"]) < 0.4
    assert result["return"] > 1.5


def test_private_heads_learn_each_class():
    options = {"private_heads": True, "inner_steps": 0} | LEARNING["oracle"]
    result = learn("multitask", Guess(), **options)
    assert min(scores["return"] for scores in result["classes"].values()) > 2


@pytest.mark.parametrize("by_class", [True, False])
def test_scaling_by_class_makes_learning_blind_to_a_class_s_reward_scale(by_class):
    def weights(ratio):
        agent, sampler = make("multitask", Lopsided(ratio=ratio), scale_by_class=by_class)
        for _ in range(3):
            agent.train_step(sampler, 0.5)
        return torch.cat([weight.flatten() for weight in agent.parameters()])

    assert torch.allclose(weights(1), weights(1024), atol=1e-6) == by_class


def test_multitask_learns_what_tasks_share():
    options = {"tasks_per_batch": 32, "hidden": [16], "episodes": 5}
    run = train_tiny("multitask", "navigation", steps=100_000, agent_options=options)
    result = metarl.evaluate(run, tasks=100)
    assert result["curve"][0]["return"] > result["random"]["return"] + 10


@pytest.mark.parametrize("name", TRAINABLE)
def test_garbage_in_the_padding_changes_nothing(name):
    clean, sampler = make(name, Guess(horizon=6, ends_early=True))
    dirty = copy.deepcopy(clean)
    sampler.seed(1)
    expected = clean.train_step(sampler, 0.5)
    sampler.seed(1)
    run = sampler.finish
    sampler.finish = lambda *arguments: with_garbage(run(*arguments))
    assert dirty.train_step(sampler, 0.5) == expected
    assert same(dirty.state_dict(), clean.state_dict())


@pytest.mark.parametrize("name", TRAINABLE)
def test_a_diverged_episode_is_counted_and_never_reaches_a_gradient(name):
    mild, wild, unflagged = (
        train_tiny(name, Exploding(wild=wild, flagged=flagged), f"{wild}{flagged}", steps=300)
        for wild, flagged in ((1.0, True), (1e9, True), (1e9, False))
    )
    assert same(tensors(mild), tensors(wild))
    assert same(tensors(mild), tensors(unflagged))
    result = metarl.evaluate(wild, tasks=Exploding(), count=4)
    assert result["diverged_episodes"] >= 2
    assert result["return"] is None and abs(result["survivors_return"]) <= 4


@pytest.mark.parametrize("name", TRAINABLE)
def test_evaluation_leaves_the_agent_and_its_normaliser_alone(name):
    agent, sampler = make(name, Guess())
    before = copy.deepcopy(agent.state_dict())
    score_tasks(agent, sampler, sampler.draw_tasks(4), stages=4)
    assert same(agent.state_dict(), before)
    assert before["policy.normalise.count"] > 0


def another_value(name, value, annotation):
    special = {"fisher_samples": 5, "minibatch_steps": 8, "chunk_steps": 2, "backtracks": 1}
    special |= {"clip": 1e-4, "max_gradient_norm": 1e-3, "cg_iterations": 2, "memory_steps": 9}
    special |= {"replay_steps": 30, "pass_steps": 20, "context_steps": 2, "actor_every": 1}
    special |= {"value_weight": 100.0}  # Adam ignores a critic's scale until gradients are clipped
    if name in special:
        return special[name]
    if typing.get_origin(annotation) is typing.Literal:
        return next(choice for choice in typing.get_args(annotation) if choice != value)
    if isinstance(value, bool | tuple):
        return (not value) if isinstance(value, bool) else (*value, 3)
    return value + 1 if isinstance(value, int) else value / 2 or 0.5


@pytest.mark.parametrize("name", TRAINABLE)
def test_each_option_changes_the_result(name):
    base = {"maml-trpo": {"max_kl": 3.0}, "oracle": {"inner_steps": 1}}.get(name, {})
    if name in OFF_POLICY:
        base = {"minibatch_steps": 16}
    elif name == "varibad":
        base = {"action_scale": 9.0, "pass_steps": 40, "state_weight": 1.0}
    elif name not in MAML:
        base |= {"action_scale": 9.0}  # so that some means leave the action box

    def outcome(**options):
        agent, sampler = make(name, Guess(horizon=6, ends_early=True), **base | options)
        for progress in (0.1, 0.2, 0.3, 0.4):
            agent.train_step(sampler, progress)
        returns = score_tasks(agent, sampler, sampler.draw_tasks(2), agent.stages + 1).returns
        return agent.config, returns

    config, expected = outcome()
    assert torch.equal(outcome()[1], expected)
    types = typing.get_type_hints(type(config))
    for field in option_fields(config):
        if field.name.endswith(("_module", "repeat_output", "hold_memory")):  # tested apart
            continue
        value = another_value(field.name, getattr(config, field.name), types[field.name])
        assert not torch.equal(outcome(**{field.name: value})[1], expected), field.name


@pytest.mark.parametrize(
    ("agent", "tasks", "option"),
    [
        ("rl2", "bandit", {"action_scale": 2.0}),
        ("multitask", "bandit", {"overshoot_penalty": 0.1}),
        ("maml-trpo", "bandit", {"action_scale": 2.0}),
        ("multitask", "navigation", {"private_heads": True}),
        ("rl2", "navigation", {"scale_by_class": True}),
        ("rl2-a2c", "bandit", {"clip": 0.1}),
        ("multitask", "bandit", {"first_order": True}),
    ],
)
def test_an_option_that_could_have_no_effect_is_refused(agent, tasks, option):
    with pytest.raises(metarl.UsageError, match=next(iter(option))):
        make(agent, tasks, **option)
