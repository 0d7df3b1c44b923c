import numpy as np
import pytest
import torch
from few_shot_toys import picture, write_folder
from helpers import command, same, tensors, tiny, train_tiny
from PIL import Image
from test_few_shot_learners import make, meta_gradient_error, train
from torch import nn
from torch.testing import assert_close

import metarl
from metarl.agents.few_shot.networks import EncoderConfig, encoder
from metarl.agents.memory import Rl2

NETWORKS = ["repeated", "tied", "attention", "lstm", "weight_norm", "hooked_weight_norm"]
NETWORKS += ["spectral_norm", "hooked_spectral_norm"]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("agent", ["maml", "reptile"])
def test_an_ordinary_network_trains_and_is_fine_tuned_by_plain_gradient_descent(agent, network):
    options = {"network": f"few_shot_toys:{network}", "test_step_scale": 1.0, "inner_lr": 0.05}
    run, start = (train(agent, "sinusoid", str(n), n, options | {"lr": n / 100}) for n in (8, 1))
    assert not same(tensors(run), tensors(start))
    learner = metarl.load(run).learner
    plain = encoder(EncoderConfig(network=options["network"]), (1,)).eval()
    plain.load_state_dict(learner.model.network.state_dict())
    tasks = metarl.make_tasks("sinusoid")
    examples = tasks.examples(tasks.sample(2))
    optimiser = torch.optim.SGD(plain.parameters(), 0.05)
    for _ in range(3):
        optimiser.zero_grad()
        nn.functional.mse_loss(plain(examples.support_x[1]), examples.support_y[1]).backward()
        optimiser.step()
    expected = plain(examples.query_x[1])
    assert_close(learner.predict(examples, 4)[1, -1], expected, atol=1e-4, rtol=1e-4)
    assert all(isinstance(weight, nn.Parameter) for weight in learner.parameters())


@pytest.mark.parametrize("network", NETWORKS)
def test_its_meta_gradient_matches_finite_differences(network):
    learner, examples = make("maml", "sinusoid", network=f"few_shot_toys:{network}", inner_lr=0.05)
    assert meta_gradient_error(learner.eval(), examples) < 1e-4


def test_a_module_that_a_subclass_swaps_in_or_adds_is_trained():
    class Swapped(Rl2):
        def __init__(self, config, problem):
            super().__init__(config, problem)
            self.policy.head = nn.Linear(self.policy.feature_size, problem.action_size)

    start, end = (
        tensors(train_tiny(Swapped, "bandit", str(steps), steps, tiny("rl2"))) for steps in (1, 500)
    )
    assert not torch.equal(start["model/policy.head.weight"], end["model/policy.head.weight"])


def test_an_optimiser_that_was_left_behind_by_a_swap_is_refused():
    from examples.reptile import Reptile

    class Stale(Reptile):
        def __init__(self, config, problem):
            super().__init__(config, problem)
            self.extra = nn.Linear(1, 1)
            self.optimiser = torch.optim.SGD(self.parameters())
            self.extra = nn.Linear(1, 1)

    with pytest.raises(metarl.UsageError, match="would never train"):
        metarl.train(Stale, "bandit")


def test_mann_answers_the_same_whatever_order_the_labels_come_in():
    model = metarl.load(train("mann", {"name": "images", **write_folder("data")}))
    x, y = np.random.default_rng(0).random((3, 3, 8, 8)), np.arange(3)
    order = [2, 0, 1]
    np.testing.assert_array_equal(model.predict(x, y, x), model.predict(x[order], y[order], x))
    assert not np.allclose(model.predict(x, y, x), model.predict(x[order], y, x))


@pytest.mark.parametrize("dtype", ["float32", "int32", "int16"])
def test_an_image_with_no_agreed_white_is_refused_by_name(dtype):
    options = write_folder("data")
    pixels = np.asarray(picture(0, 0)).astype(dtype)
    Image.fromarray(pixels).save("data/class 4/scan.tiff")
    with pytest.raises(metarl.UsageError, match=r"scan\.tiff holds float, signed or 32-bit"):
        train("protonet", {"name": "images", **options})


def test_a_missing_test_folder_is_named():
    write_folder("data/train"), write_folder("data/val", range(30, 40))
    assert "no test/ folder" in command("train", "protonet", "images", "--tasks.data", "data")[2]


def test_an_error_in_a_user_s_network_keeps_its_file_and_line():
    status, _, errors = command("train", "maml", "sinusoid", "--agent.network", f"{__name__}:typo")
    assert status == 2 and f"test_users_networks.py:{typo.__code__.co_firstlineno + 1}" in errors


def typo():
    return nn.Linear(1, 1, biass=True)


def test_a_policy_s_single_number_is_not_spread_over_all_of_an_action():
    class Narrow(metarl.Policy):
        def act(self, observation, state, rng):
            return observation[..., :1], state

    sampler = metarl.Sampler(metarl.make_tasks("navigation"))
    with pytest.raises(metarl.RunError, match=r"shape \[3, 1, 1\], not \[3, 1, 2\]"):
        sampler.collect(sampler.draw_tasks(3), Narrow(), {})
