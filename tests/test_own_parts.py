"""RL² with a user's encoder, memory or auxiliary loss."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch
from environments import run_script
from helpers import ROOT, command, make, same, tensors, tiny, train_tiny
from torch import nn
from torch.testing import assert_close
from toys import Guess

import metarl
from metarl.agents.memory import Rl2
from metarl.agents.networks import Gru, Lstm, Memory
from metarl.agents.networks.memories import Attention, Beside, RunningMax
from metarl.run import registry
from metarl.run.history import read_history

THERMOSTAT = "examples.thermostat:Thermostat"
QUICK = ["--agent.hidden", 32, "--agent.memory", 16, "--agent.lr", 0.005, "--validations", 0]


@pytest.mark.parametrize(
    ("words", "part"),
    [
        (["rl2", THERMOSTAT, "--agent.encoder-module", "examples.own_encoder:Residual"], "encoder"),
        (["rl2", THERMOSTAT, "--agent.memory-module", "examples.own_memory:RunningMean"], "memory"),
        (["examples.auxiliary_loss:PredictsReward", THERMOSTAT], "reward_model"),
    ],
    ids=["encoder", "memory", "loss"],
)
def test_each_example_is_short_and_learns(words, part):
    scores = []
    for steps in (1, 120_000):
        assert command("train", *words, *QUICK, "--steps", steps, "--out", steps)[0] == 0
        scores.append(json.loads(command("eval", steps, "--json")[1])["return"])
    assert scores[0] < -5 and scores[1] > -2.7  # standing still earns −5
    start, end = tensors("1"), tensors("120000")
    own = [name for name in start if f"{part}." in name]
    assert own and not any(torch.equal(start[name], end[name]) for name in own)
    (file,) = (w.split(":")[0] for w in words if "own_" in w or "auxiliary" in w)
    assert len((ROOT / f"{file.replace('.', '/')}.py").read_text().splitlines()) < 40
    if part == "reward_model":
        losses = [row["learner/auxiliary_loss"] for row in read_history(Path("120000"))[1:]]
        assert losses[-1] < losses[0] / 5


class StepOnly(Memory):
    def __init__(self, inputs, width):
        super().__init__()
        self.cell, self.drop, self.width = nn.RNNCell(inputs, width), nn.Dropout(0.5), width

    def initial_state(self, rows):
        return {"hidden": torch.zeros(rows, self.width)}

    def step(self, inputs, state):
        hidden = self.cell(self.drop(inputs), state["hidden"])
        return hidden, {"hidden": hidden}


def noisy_encoder(inputs):
    return nn.Sequential(nn.Linear(inputs, 7), nn.BatchNorm1d(7), nn.Dropout(0.5))


def beside(inputs, width):
    return Beside(Lstm(inputs, width), RunningMax(inputs, width))


@pytest.mark.parametrize(
    "kind",
    [Lstm, Gru, StepOnly, RunningMax, beside, *(partial(Attention, context=n) for n in (1, 4, 9))],
)
@pytest.mark.parametrize("rows", [3, 200])
def test_a_memory_s_steps_agree_with_its_whole_sequence(kind, rows):
    memory, inputs = kind(5, 8).eval(), torch.randn(rows, 6, 5)
    state, outputs = memory.initial_state(rows), []
    for time in range(6):
        output, state = memory.step(inputs[:, time], state)
        outputs.append(output)
    assert_close((torch.stack(outputs, 1), state), memory(inputs, memory.initial_state(rows)))


def test_parts_with_dropout_are_learned_as_they_were_played():
    parts = {"encoder_module": f"{__name__}:noisy_encoder", "memory_module": f"{__name__}:StepOnly"}
    agent, sampler = make("rl2", Guess(ends_early=True), chunk_steps=3, **parts)
    chunks, _ = agent.advantages(agent.collect(sampler), sampler.horizon)
    assert agent.gradient_step(chunks, 0.5)["kl"] < 1e-10 < agent.gradient_step(chunks, 0.5)["kl"]
    run = train_tiny("rl2", "toys:Guess", agent_options=parts)
    before = tensors(run)
    assert not same(tensors(metarl.resume(run, steps=2000)), before)
    assert metarl.load(run).adapt(Guess().gym_env({"side": 1}))


class Peeks(StepOnly):
    def forward(self, inputs, state):
        outputs, state = super().forward(inputs, state)
        return outputs - outputs.mean(1, keepdim=True), state


class Grows(StepOnly):
    def step(self, inputs, state):
        return inputs, {"hidden": torch.cat([state["hidden"], inputs], dim=1)}


class Idle(Memory):
    def __init__(self, inputs, width):
        super().__init__()

    def initial_state(self, rows):
        return {}


@pytest.mark.parametrize(
    ("option", "named"),
    [
        (f"memory-module {__name__}:Peeks", "other outputs step by step"),
        (f"memory-module {__name__}:Grows", "fixed shapes"),
        (f"memory-module {__name__}:Idle", "must define step or forward"),
        ("memory-module torch.nn:LSTM", "subclass of metarl.agents.networks.Memory"),
        ("encoder-module torch.nn:Linear", "cannot be made"),
        ("encoder-module few_shot_toys:instance", "cannot take inputs of"),
        ("encoder-module torch.nn:LayerNorm --agent.encoder 8", "give only one"),
    ],
)
def test_a_part_that_cannot_work_is_refused_before_a_run_is_made(option, named, tmp_path):
    status, _, errors = command("train", "rl2", "bandit", *f"--agent.{option}".split())
    assert status == 2 and named in errors and not list(tmp_path.iterdir())


def test_an_auxiliary_loss_adds_exactly_its_own_gradient():
    class Pulls(Rl2):
        def auxiliary_loss(self, chunks, memory):
            return 3 * self.policy.log_std.sum()

    def gradient(cls):
        name = registry.register_agent(cls)
        agent, sampler = make(name, Guess(), **tiny("rl2"), max_gradient_norm=1e9)
        agent.gradient_step(agent.advantages(agent.collect(sampler), 4)[0], 0.5)
        return agent.policy.log_std.grad

    assert_close(gradient(Pulls), gradient(Rl2) + 3)


def test_a_notebook_s_own_parts_reach_the_workers():
    assert run_script("""
        import metarl, torch
        from helpers import same, tensors
        from metarl.agents.networks import Gru

        class Mine(Gru):
            pass

        encoder = lambda inputs: torch.nn.Linear(inputs, 5)
        options = {"encoder_module": "__main__:encoder", "memory_module": "__main__:Mine"}
        runs = [
            metarl.train("rl2", "bandit", steps=3e4, jobs=2, workers=n, agent_options=options)
            for n in (0, 2)
        ]
        print(same(*map(tensors, runs)))
    """) == ["True"]


def test_no_agent_has_more_than_one_class_between_it_and_agent():
    for name in registry.AGENTS:
        assert registry.agent_class(name).__mro__.index(metarl.Agent) <= 2
