"""Composite actions, masks and images, for every agent."""

import gymnasium
import numpy as np
import pytest
import torch
from environments import Wage, score, wages
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text
from helpers import MAML, TRAINABLE, make, same, tensors, train_tiny
from hypothesis import given
from hypothesis import strategies as st
from puzzles import ACTIONS, Copy, Corners, Shelf, alone
from torch import nn

import metarl
from metarl.agents.maths.distributions import from_output
from metarl.agents.maths.trust_region import fisher_product
from metarl.core import actions, spaces
from metarl.core.images import image_in

QUICK = {"rl2": {"tasks_per_batch": 32, "lr": 0.02, "minibatch_steps": 160}}
QUICK["maml-trpo"] = {"tasks_per_batch": 3, "episodes": 15, "inner_lr": 0.01, "max_kl": 0.1}
QUICK["multitask"] = {"tasks_per_batch": 64, "lr": 0.02, "minibatch_steps": 160, "inner_steps": 0}


def learned(agent, tasks, steps, **options):
    options = QUICK[agent] | {"hidden": [16]} | options
    run = train_tiny(agent, tasks, steps=steps, agent_options=options, validations=0)
    return score(run, tasks, count=30)


def mixed(seed, allowed=None):
    """Our distribution over ACTIONS["dict"], and PyTorch's for each of its parts."""
    generator = torch.Generator().manual_seed(seed)
    output, log_std = (torch.randn(n, generator=generator, dtype=torch.float64) for n in (9, 2))
    parts = actions.action_parts(ACTIONS["dict"])
    order = list(ACTIONS["dict"])
    widths = {"push": 2, "gear": 3, "lights": 4}
    piece = dict(zip(order, output.split([widths[key] for key in order]), strict=True))
    theirs = {
        "push": torch.distributions.Normal(piece["push"] / 2, log_std.exp() / 2),
        "gear": torch.distributions.OneHotCategorical(logits=piece["gear"]),
        "lights": torch.distributions.OneHotCategorical(logits=piece["lights"].view(2, 2)),
    }
    return from_output(output, log_std, 0.5, parts, allowed), [theirs[key] for key in order]


@given(st.integers(0, 2**30))
def test_a_product_s_probabilities_are_those_of_its_parts(seed):
    (ours, theirs), (other, others) = mixed(seed), mixed(seed + 1)
    drawn = [part.sample() for part in theirs]
    log_prob = sum(part.log_prob(x).sum() for part, x in zip(theirs, drawn, strict=True))
    action = torch.cat([x.flatten() for x in drawn])
    assert torch.allclose(ours.log_prob(action), log_prob)
    assert not torch.allclose(other.log_prob(action), log_prob)
    assert torch.allclose(ours.entropy(), sum(part.entropy().sum() for part in theirs))
    divergences = map(torch.distributions.kl_divergence, theirs, others)
    assert torch.allclose(ours.kl(other), sum(kl.sum() for kl in divergences))


def test_a_masked_product_s_fisher_matrix_is_the_hessian_of_its_kl():
    parts, generator = actions.action_parts(ACTIONS["dict"]), torch.Generator().manual_seed(0)
    theta, vector = torch.randn(2, 11, generator=generator, dtype=torch.float64)
    allowed = torch.arange(9) != list(ACTIONS["dict"]).index("gear") * 2 + 1

    def policy(theta):
        return from_output(theta[None, :9], theta[9:], 0.5, parts, allowed[None])

    hessian = torch.autograd.functional.hessian(lambda x: policy(theta).kl(policy(x)).sum(), theta)
    leaf = theta.clone().requires_grad_()
    product = fisher_product(policy(leaf), [leaf], torch.ones(1, dtype=torch.float64))
    assert torch.allclose(product(vector), hessian @ vector)
    assert (hessian.diagonal() == 0).sum() == 1


def test_normal_noise_draws_a_choice_with_its_probability():
    logits = torch.tensor([0.0, 1.0, -1.0, 5.0]).expand(40_000, -1)
    policy = from_output(logits, None, 1, allowed=torch.arange(4) < 3)
    drawn = policy.sample(torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)))
    assert drawn.mean(0)[:3] == pytest.approx(logits[0, :3].softmax(0), abs=0.01)
    assert not drawn[:, 3].any()


@given(st.sampled_from(list(ACTIONS.values())), st.integers(0, 2**30))
def test_encoding_is_undone_by_decoding(space, seed):
    space.seed(seed)
    values = [space.sample() for _ in range(3)]
    vector = spaces.encode(space, spaces.stack(space, values), np.ones(3, bool))
    for row, value in enumerate(values):
        flat = gymnasium.spaces.flatten(space, value)
        assert np.array_equal(vector[row], flat)
        found = spaces.row_of(spaces.decode(space, vector, None), row)
        assert np.array_equal(gymnasium.spaces.flatten(space, found), flat)


@pytest.mark.parametrize("agent", [*TRAINABLE, "random"])
def test_every_agent_takes_composite_actions_masks_and_images(agent):
    makers = {
        "dict": lambda task: Copy(ACTIONS["dict"]),
        "masked": lambda task: Shelf(choices=2),
        "image": lambda task: Corners((7, 7, 3), key="view"),
    }
    for name, maker in makers.items():
        tasks = alone(maker)
        critic = {"learned_critic": True} if agent == "promp" else {}
        run = train_tiny(agent, tasks, name, steps=300, agent_options=critic)
        assert 0 < score(run, tasks)["return"] <= 15


@pytest.mark.parametrize(
    ("agent", "kind"), [*(("rl2", kind) for kind in ACTIONS), ("maml-trpo", "dict")]
)
def test_composite_actions_are_learned(agent, kind):
    result = learned(agent, alone(lambda task: Copy(ACTIONS[kind])), 10_000)
    assert result["random"]["return"] < 3.7 and result["return"] > 4.4  # of 5


@pytest.mark.parametrize("agent", QUICK)
def test_the_best_action_that_a_mask_allows_is_learned(agent):
    result = learned(agent, alone(lambda task: Shelf()), 6000)
    # The larger of two different numbers from 0 to 3 is 7/3 on average, and either is 3/2.
    assert result["random"]["return"] == pytest.approx(7.5, abs=1.2)
    assert result["return"] == pytest.approx(5 * 7 / 3, abs=0.9)


@pytest.mark.parametrize("agent", ["rl2", "multitask"])
def test_learning_uses_the_probabilities_that_a_mask_left(agent):
    learner, sampler = make(agent, alone(lambda task: Shelf()), lr=1e-12)
    assert 0 < learner.train_step(sampler, 0.5)["entropy"] <= np.log(2) + 1e-6


def test_a_loaded_agent_obeys_masks_and_asks_for_them():
    agent, env = metarl.load(train_tiny("rl2", alone(lambda task: Shelf()), steps=100)), Shelf()
    observation, info = env.reset(seed=0)
    for _ in range(30):
        action = agent.act(observation, action_mask=info["action_mask"])
        observation, reward, _, _, info = env.step(action)
        agent.observe(reward, False)
    assert agent.adapt(env)[0] > 0
    with pytest.raises(metarl.UsageError, match="action_mask"):
        agent.act(observation)
    with pytest.raises(metarl.UsageError, match="had action masks"):
        score("run", wages(observations=Shelf.observation_space, actions=Discrete(4)))


@pytest.mark.parametrize(
    ("mask", "words"), [([0, 0, 0, 0], "allows no action"), ([1, 1], "for each option")]
)
def test_an_impossible_mask_is_refused(mask, words, tmp_path):
    class Faulty(Shelf):
        def reset(self, **settings):
            return super().reset(**settings)[0], {"action_mask": np.array(mask)}

    with pytest.raises(metarl.RunError, match=words):
        train_tiny("rl2", alone(lambda task: Faulty()))
    assert not (tmp_path / "run").exists()


def test_text_is_refused_with_a_wrapper_that_works():
    observations = Dict(mission=Text(9), lamps=MultiBinary(3))
    with pytest.raises(metarl.UsageError, match="FilterObservation") as refusal:
        alone(lambda task: Wage(observations=observations))
    remedy = str(refusal.value).partition("with ")[2]
    tasks = alone(
        lambda task: eval(remedy, {"gymnasium": gymnasium, "env": Wage(observations=observations)})
    )
    assert score(train_tiny("rl2", tasks, steps=100), tasks)["return"] == 5


@pytest.mark.parametrize(
    ("shape", "grid"),
    [
        ((84, 84, 3), (84, 84, 3)),
        ((3, 60, 80), (60, 80, 3)),
        ((7, 7, 20), (7, 7, 20)),
        ((4, 64, 64, 3), (64, 64, 12)),
        ((64, 48), (64, 48, 1)),
        ((10, 17), None),
        ((300,), None),
    ],
)
def test_which_boxes_are_images(shape, grid):
    image = image_in(Box(0, 255, shape, np.uint8))
    assert (image and image.grid) == grid


@pytest.mark.parametrize(
    ("agent", "image"),
    [
        ("rl2", {"shape": (50, 54, 1)}),
        ("rl2", {"shape": (7, 7, 3), "key": "view"}),
        ("multitask", {"shape": (2, 12, 12), "dtype": np.float32}),
        ("maml-trpo", {"shape": (12, 12, 1)}),
    ],
)
def test_images_are_learned_from(agent, image):
    steps, options = (10_000, {}) if agent in MAML else (5000, {"lr": 0.003})
    result = learned(agent, alone(lambda task: Corners(**image)), steps, **options)
    assert result["random"]["return"] < 2 and result["return"] > 4


@pytest.mark.parametrize("agent", ["rl2", "maml-trpo"])
def test_images_stay_bytes_and_default_batches_stay_small(agent):
    tasks = alone(lambda task: Corners((84, 84, 3)), horizon=200)
    learner, sampler = make(agent, tasks, episodes=1, tasks_per_batch=1)
    batch = sampler.draw_tasks(2)
    episodes = sampler.collect(batch, learner.policy, learner.initial_state(batch))
    assert episodes.pixels.dtype == torch.uint8 and episodes.observation.numel() == 0
    options = learner.defaults(learner.problem)
    assert 100e6 < options["tasks_per_batch"] * options["episodes"] * 200 * 84 * 84 * 3 < 170e6


def one_layer(channels, height, width):
    return nn.Sequential(nn.Conv2d(channels, 2, 3), nn.Flatten())


@pytest.mark.parametrize("agent", ["rl2", "promp"])
def test_a_user_s_image_network_trains_and_resumes_exactly(agent):
    tasks, own = alone(lambda task: Corners((9, 8, 3))), {"image_module": "test_spaces:one_layer"}
    start = tensors(train_tiny(agent, tasks, "start", 1, own))
    whole = tensors(train_tiny(agent, tasks, "whole", 600, own))
    name = "model/policy.images.encoders.0.body.0.weight"
    assert whole[name].shape == (2, 3, 3, 3) and not torch.equal(whole[name], start[name])
    train_tiny(agent, tasks, "cut", 600, own, callbacks=[lambda steps, _: steps > 200])
    assert same(tensors(metarl.resume("cut", tasks=tasks, workers=0)), whole)


def test_maml_adapts_on_a_wide_observation_in_linear_time(monkeypatch):
    widths, solve = [], torch.linalg.solve
    monkeypatch.setattr(
        torch.linalg, "solve", lambda a, b: widths.append(a.shape[-1]) or solve(a, b)
    )
    train_tiny("maml-trpo", wages(observations=Box(-1, 1, (5000,))), steps=200, workers=0)
    assert 0 < max(widths) < 200
