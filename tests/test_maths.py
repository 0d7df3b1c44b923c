from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from metarl.agents import returns
from metarl.agents.compute.batches import pack
from metarl.agents.compute.kernels import gru, matmul
from metarl.agents.maths.distributions import Categorical, Gaussian
from metarl.agents.maths.linear_baseline import linear_baseline
from metarl.agents.maths.trust_region import conjugate_gradient, line_search
from metarl.agents.networks.mlp import activate_
from metarl.agents.networks.normaliser import Normaliser
from metarl.agents.networks.return_scale import ReturnScale
from metarl.agents.returns import standardise_by_class
from metarl.core.episodes import Episodes
from metarl.core.statistics import fraction_interval, mean_interval

seeds = st.integers(0, 2**31)


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


@given(seeds, st.integers(1, 70))
def test_discounted_sum_equals_the_recursion(seed, length):
    reward, discount = normal(seed, 3, length), normal(seed + 1, 3, length).clamp(0, 1)
    expected, following = torch.zeros_like(reward), 0
    for time in reversed(range(length)):
        following = expected[:, time] = reward[:, time] + discount[:, time] * following
    assert_close(returns.discounted_sum(reward, discount), expected)


@pytest.mark.parametrize(("terminated", "expected"), [(True, [0.75, -1, 0]), (False, [1.25, 1, 0])])
def test_a_time_limit_is_bootstrapped_and_a_termination_is_not(terminated, expected):
    # With γ = λ = 1/2: δ₀ = 1 + 2/2 − 1 = 1, and δ₁ = 1 − 2, plus 4/2 after a time limit.
    reward, value = torch.tensor([[[1.0, 1, 99]]]), torch.tensor([[[1.0, 2, 4, 99]]])
    episodes = Episodes(
        None, None, reward, torch.tensor([[2]]), torch.tensor([[terminated]]), None, {}
    )
    discount = returns.episode_discounts(episodes, 0.5)
    assert returns.gae(reward, value, discount, episodes.mask, 0.5).tolist() == [[expected]]


@given(seeds)
def test_packing_keeps_each_task_s_steps_in_order(seed):
    value = normal(seed, 3, 2, 5, 2)
    mask = torch.arange(5) < torch.from_numpy(np.random.default_rng(seed).integers(0, 6, (3, 2, 1)))
    packed, real = pack(value, mask)
    for task in range(3):
        assert torch.equal(packed[task][real[task]], value[task][mask[task]])
    assert not packed[~real].any()


@given(seeds, st.sampled_from([1e-4, 1.0, 1e4]))
def test_normaliser_equals_numpy_on_the_pooled_data(seed, scale):
    normaliser, kept = Normaliser(3), []
    for part in range(3):
        value = (scale * (normal(seed + part, 4, 9, 3) + 10 * part)).float()
        mask = normal(seed + 9, 4, 9) > -0.5
        normaliser.update(value.where(mask.unsqueeze(-1), torch.nan), mask)
        kept.append(value[mask].double().numpy())
    np.testing.assert_allclose(normaliser.mean, np.concatenate(kept).mean(0), rtol=1e-5)
    np.testing.assert_allclose(normaliser.variance, np.concatenate(kept).var(0), rtol=1e-5)


@given(seeds)
def test_each_class_has_the_statistics_of_its_own_tasks(seed):
    scale = ReturnScale(SimpleNamespace(groups=("a", "absent", "b")), by_class=True)
    members = scale.classes(SimpleNamespace(groups=["b", "a", "b", "a"]))
    value = (normal(seed, 4, 20) + 3).float() * torch.tensor([[100.0], [1], [100], [1]])
    mask = normal(seed + 1, 4, 20) > -1
    for half in (slice(0, 10), slice(10, 20)):
        mean, spread = scale.fit(value[:, half], mask[:, half], members)
    standardised = standardise_by_class(value, mask, members)
    for rows in ([0, 2], [1, 3]):
        own = value[rows][mask[rows]].numpy()
        np.testing.assert_allclose(mean[rows], own.mean(), rtol=1e-5)
        np.testing.assert_allclose(spread[rows], own.std(), rtol=1e-4)
        expected = (own - own.mean()) / own.std()
        np.testing.assert_allclose(standardised[rows][mask[rows]], expected, atol=1e-4)
    assert scale.variance.isfinite().all() and scale.count[1] == 0


def test_normaliser_does_not_blow_up_a_constant():
    normaliser, value = Normaliser(1), torch.full((1000, 1), 0.1234)
    normaliser.update(value, torch.ones(1000, dtype=torch.bool))
    assert normaliser(value + 0.5).mean() == pytest.approx(0.5)


def test_baseline_recovers_known_predictions_from_awkward_columns():
    x, y = normal(0, 2, 2, 6, 21)
    observation = torch.stack([x, x, torch.full_like(x, 7), 1e4 * y], dim=-1)
    time = torch.arange(21) / 20
    known = torch.tensor([1.0, -3.0]).view(2, 1, 1) * (2 * x - y * y + 4 * time**3 + 5)
    mask = torch.ones(2, 6, 20, dtype=torch.bool)
    assert_close(linear_baseline(observation, known[..., :-1], mask, 20), known, atol=2e-2, rtol=0)
    unrelated = normal(1, 2, 6, 20)
    assert (linear_baseline(observation, unrelated, mask, 20)[..., :-1] - unrelated).std() > 0.8


def test_baseline_survives_fewer_rows_than_features_and_no_rows():
    target, mask = normal(0, 2, 1, 3), torch.tensor([[[True] * 3], [[False] * 3]])
    prediction = linear_baseline(normal(1, 2, 1, 4, 30), target, mask, 3)
    assert prediction.isfinite().all()
    assert_close(prediction[0, :, :-1], target[0], atol=1e-3, rtol=0)


def test_distributions_agree_with_pytorch_s():
    mean, log_std, other = normal(0, 3, 5, 4)
    normals = [
        torch.distributions.Normal(mean, log_std.exp()),
        torch.distributions.Normal(other, 1),
    ]
    ours = Gaussian(mean, log_std)
    assert_close(ours.log_prob(other), normals[0].log_prob(other).sum(-1))
    assert_close(ours.entropy(), normals[0].entropy().sum(-1))
    kl = torch.distributions.kl_divergence
    assert_close(ours.kl(Gaussian(other, 0 * other)), kl(*normals).sum(-1))

    choices = [torch.distributions.OneHotCategorical(logits=logits) for logits in (mean, other)]
    ours, action = Categorical(mean.log_softmax(-1)), choices[0].mode
    assert_close(ours.log_prob(action), choices[0].log_prob(action))
    assert_close(ours.entropy(), choices[0].entropy())
    assert_close(ours.kl(Categorical(other.log_softmax(-1))), kl(*choices))


def test_samples_follow_their_distributions():
    rng, chances = np.random.default_rng(0), torch.tensor([0.1, 0.6, 0.3])
    counts = Categorical(chances.log().expand(20_000, 3)).sample(rng)
    assert_close(counts.mean(0), chances, atol=0.015, rtol=0)
    values = Gaussian(torch.full((20_000, 1), 2.0), torch.tensor([3.0]).log()).sample(rng)
    assert (values.mean().item(), values.std().item()) == pytest.approx((2, 3), abs=0.06)


@pytest.mark.parametrize("size", [5, 5000])
def test_the_quick_tanh_is_tanh_to_second_order(size):
    def derivatives(function):
        x = (4 * normal(0, size)).requires_grad_()
        y = function(x * 1)
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return y, first, *torch.autograd.grad(first.sum(), x)

    assert_close(derivatives(activate_), derivatives(torch.tanh))


@pytest.mark.parametrize("tasks", [(), (1,), (2,)])
def test_the_quick_matmul_is_matmul_to_second_order(tasks):
    def derivatives(function):
        left = (normal(0, *tasks, 140, 130).float() / 12).requires_grad_()
        right = (normal(1, *tasks, 150, 140).float() / 12).requires_grad_()
        product = function(left.mT, right.mT).add_(1)
        first = torch.autograd.grad(product.square().sum(), (left, right), create_graph=True)
        second = torch.autograd.grad(sum(part.square().mean() for part in first), (left, right))
        return product, *first, *second

    assert_close(derivatives(matmul), derivatives(torch.matmul), atol=1e-4, rtol=1e-4)


def test_the_gru_loop_is_pytorch_s_layer():
    layer, inputs, hidden = (
        torch.nn.GRU(130, 128, batch_first=True),
        normal(0, 50, 7, 130).float(),
        normal(1, 50, 128).float(),
    )
    ours, theirs = gru(layer, inputs, hidden)[0], layer(inputs, hidden[None])[0]
    assert_close(ours, theirs)
    gradients = (
        torch.autograd.grad(y.square().mean(), list(layer.parameters())) for y in (ours, theirs)
    )
    assert_close(*gradients)


@given(seeds, st.integers(8, 30))
def test_conjugate_gradient_solves_and_then_stands_still(seed, iterations):
    root, target = normal(seed, 6, 6), normal(seed + 1, 6)
    matrix = root @ root.T + torch.eye(6)
    solution, curvature = conjugate_gradient(lambda v: matrix @ v, target, iterations)
    assert_close(solution, torch.linalg.solve(matrix, target), atol=1e-4, rtol=1e-4)
    assert_close(curvature, solution @ matrix @ solution)


@pytest.mark.parametrize("gain", [1.0, -1.0, torch.nan])
def test_line_search_respects_the_region_or_restores_the_weights_exactly(gain):
    weight = torch.nn.Parameter(normal(0, 3).float())
    start = weight.detach().clone()

    def measure(share=1.0):
        return torch.tensor([gain, (weight.detach() - start).square().sum()])

    line_search([weight], torch.ones(3), measure, max_kl=0.01, attempts=10)
    assert 0.005 < measure()[1] <= 0.01 if gain > 0 else torch.equal(weight, start)


def test_intervals_match_published_values():
    assert mean_interval(np.array([1.0, 2, 3])) == pytest.approx([-0.4841, 4.4841], abs=1e-4)
    assert fraction_interval(np.zeros(20)) == pytest.approx([0, 0.1611], abs=1e-4)
    assert fraction_interval(np.arange(10) < 5) == pytest.approx([0.2366, 0.7634], abs=1e-4)
