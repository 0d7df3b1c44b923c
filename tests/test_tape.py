"""A taped policy chooses the very actions that the policy itself does."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import make
from hypothesis import given
from hypothesis import strategies as st
from puzzles import ACTIONS
from torch import nn

import metarl
from metarl.core.tape import Tape
from metarl.sampling import actors

CELLS = ["lstm", "gru", "max", "mean", "lstm+max", "none"]
INPUTS = {"pair_inputs": True, "slope_inputs": True, "reward_unit": 0.1, "encoder": [4]}


@pytest.fixture
def plays(monkeypatch):
    """It grows by one for each step that comes from a tape."""
    played, play = [], Tape.play
    monkeypatch.setattr(Tape, "play", lambda tape: played.append(play(tape)))
    return played


def assert_same_with_a_tape(agent, sampler, monkeypatch, tasks=5):
    """Over two stages, so that MAML's weights are first shared and then each task's own."""
    found = []
    for steps in (10**9, 0):
        monkeypatch.setattr(actors, "TAPED_STEPS", steps)
        sampler.seed(0)
        batch = sampler.draw_tasks(tasks)
        state, stages = agent.initial_state(batch), []
        for _ in range(2):
            if agent.episodes_per_stage > 1:
                episodes = sampler.collect(batch, agent.policy, state, agent.episodes_per_stage)
            else:
                episodes = sampler.collect_trial(batch, agent.policy, state, 3)
            state = agent.adapt(state, episodes, 0)
            stages.append([episodes.action, episodes.length, episodes.memory])
        found.append(stages)
    torch.testing.assert_close(*found, rtol=0, atol=0)
    assert not torch.equal(found[0][0][0], found[0][1][0])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("rl2", {"cell": cell}) for cell in CELLS),
        ("rl2", INPUTS),
        ("rl2-sac", {"sees_task": True}),
        *((name, {}) for name in ("varibad", "maml-trpo", "oracle")),
    ],
)
@pytest.mark.parametrize("family", ["hopper-params", "dark-room"])
def test_every_built_in_policy(name, options, family, plays, monkeypatch):
    """A hopper falls at any time, so its rows end one by one."""
    tasks = metarl.make_tasks(family, **({"horizon": 20} if family == "hopper-params" else {}))
    assert_same_with_a_tape(*make(name, tasks, **options), monkeypatch)
    assert plays


@pytest.mark.parametrize("name", ["rl2", "maml-trpo", "rl2-sac"])
@pytest.mark.parametrize("space", ACTIONS)
def test_every_kind_of_action(name, space, plays, monkeypatch):
    class Drift(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Box(-9, 9, (2,)), ACTIONS[space]

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            return self.np_random.random(2), {}

        def step(self, action):
            return self.np_random.random(2), self.np_random.random(), False, False, {}

    tasks = metarl.GymTasks(lambda rng: {"k": rng.random()}, lambda task: Drift(), 8)
    assert_same_with_a_tape(*make(name, tasks), monkeypatch)
    assert plays


@pytest.mark.parametrize(("name", "options"), [("rl2", {"memory": 128}), ("maml-trpo", {})])
def test_the_kernels_for_large_batches(name, options, plays, monkeypatch):
    monkeypatch.setattr(actors, "TAPED_STATE", 10**9)
    tasks = metarl.make_tasks("navigation", horizon=6)
    agent, sampler = make(name, tasks, hidden=[128, 128], **options)
    assert_same_with_a_tape(agent, sampler, monkeypatch, tasks=130)
    assert plays


class Counts(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x.new_full((len(x), 2), self.calls / 10)


@pytest.mark.parametrize("part", [Counts(), nn.Sequential(nn.Dropout(), nn.LazyLinear(2))])
def test_a_user_s_own_module_and_random_layers_are_not_taped(part, plays, monkeypatch):
    agent, sampler = make("rl2", metarl.make_tasks("navigation", horizon=9))
    part(torch.zeros(1, agent.policy.feature_size))
    agent.policy.head = part
    assert_same_with_a_tape(agent, sampler, monkeypatch)
    assert not plays


def test_a_step_that_asks_about_its_numbers_cannot_be_played():
    for function, playable in [
        (lambda x: x + 1, True),
        (lambda x: x + 1 if x.sum() > 0 else x, False),
        (lambda x: x[x > 0], False),
        (lambda x: torch.zeros(3).add_(x), False),
    ]:
        with Tape([x := torch.ones(3)]) as tape:
            function(x)
        assert tape.playable is playable


@given(st.integers(0, 2**30))
def test_a_tape_follows_views_and_changes_in_place(seed):
    rng = np.random.default_rng(seed)
    x, weight = (torch.from_numpy(rng.standard_normal((4, 4), np.float32)) for _ in range(2))

    def function(x):
        y = (x @ weight.exp()).clamp(-2, 2)
        y.T[1:3].mul_(x[0]).sigmoid_()
        return torch.cat([y / 3, y.masked_fill(x > 0, 7)], dim=-1).cumsum(0)

    with Tape([x]) as tape:
        result = function(x)
    x.copy_(torch.from_numpy(rng.standard_normal((4, 4), np.float32)))
    assert not torch.equal(result, function(x))
    tape.play()
    assert torch.equal(result, function(x))
