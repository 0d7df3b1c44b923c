"""Defaults that follow the problem, and what RL² does beyond its trained episodes."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from environments import wages
from gymnasium.spaces import Box, Discrete
from helpers import WORKERS, make, train_tiny
from puzzles import Shelf, alone

import metarl
from metarl.run.run_dir import RunDir


class Corridor(metarl.BatchEnv):
    def __init__(self, paying, length):
        self.paying, self.length = paying, length

    def reset(self):
        self.time = 0
        return np.ones((len(self.paying), 1))

    def step(self, action, active):
        self.door = self.door if self.time else action
        self.time += 1
        reward = (self.door == self.paying) * float(self.time == self.length)
        return metarl.Step(np.zeros((len(reward), 1)), reward)


@dataclass
class Doors(metarl.TaskDistribution):
    """The first action picks a door, and the last step pays 1 if it was the right one."""

    horizon: int = 40

    observation_space, action_space, cheap = Box(0, 1, (1,)), Discrete(2), True

    def draw(self, rng):
        return {"paying": int(rng.integers(2))}

    def make_env(self, tasks, rng):
        return Corridor(np.array([task["paying"] for task in tasks]), self.horizon)


def chosen(agent, tasks, **settings):
    run = metarl.train(agent, tasks, steps=1, validations=0, workers=WORKERS, **settings)
    return RunDir.open(run).config()["agent"]


@pytest.mark.parametrize(
    ("reward", "sparse"),
    [
        (lambda time: float(time == 100), True),
        (lambda time: -0.1 + (time % 30 == 0), True),
        (lambda time: np.sin(time), False),
        (lambda time: 1.0, False),
    ],
)
def test_credit_spans_the_trial_only_where_rewards_are_sparse(reward, sparse):
    tasks = wages(horizon=100, spoil=lambda time, step: {"reward": reward(time)})
    options = chosen("rl2", tasks, agent_options={"tasks_per_batch": 2})
    found = [options[name] for name in ("gamma", "gae_lambda", "chunk_steps", "memory_steps")]
    assert found == ([1 - 1 / 400, 1 - 2 / 100, 200, 400] if sparse else [0.97, 0.9, 50, 400])


def test_what_the_user_sets_beats_what_is_measured():
    assert chosen("oracle", Doors())["gamma"] == 1 - 1 / 80
    assert chosen("oracle", Doors(), agent_options={"gamma": 0.5})["gamma"] == 0.5


@pytest.mark.exhaustive
def test_default_rl2_explores_in_one_episode_exploits_in_the_next_and_holds_its_level():
    def curve(**options):
        run = metarl.train("rl2", Doors(), steps=1_000_000, validations=0, agent_options=options)
        return [stage["return"] for stage in metarl.evaluate(run, tasks=Doors(), stages=5)["curve"]]

    first, *later = curve()
    assert first == pytest.approx(0.5, abs=0.06) and min(later) > 0.9
    assert curve(gamma=0.8, gae_lambda=0.5, chunk_steps=10)[1] < 0.6


@pytest.mark.parametrize("held", [True, False])
def test_episodes_past_the_trial_start_from_the_same_memory(held):
    run = train_tiny("rl2", Doors(4), steps=100, agent_options={"episodes": 2, "hold_memory": held})
    trials = metarl.record(run, 3, tasks=Doors(4), stages=4)
    starts = trials.states["memory.cell"][:, :, 0]
    assert not np.allclose(starts[:, 0], starts[:, 1])
    assert np.array_equal(starts[:, 1], starts[:, 3]) == held

    agent, env, starts = metarl.load(run), Doors(4).gym_env({"paying": 1}), []
    for _ in range(4):
        observation, done = env.reset()[0], False
        starts.append(agent.state["memory.cell"])
        while not done:
            observation, reward, _, done, _ = env.step(agent.act(observation))
            agent.observe(reward, done)
    assert not torch.equal(starts[0], starts[1]) and torch.equal(starts[1], starts[3]) == held


@pytest.mark.parametrize("bias", [30.0, -30.0])
def test_the_repeat_output_decides_whether_the_last_action_is_taken_again(bias):
    agent, sampler = make("rl2", "bandit", repeat_output=True)
    agent.policy.head.layers[-1].bias.data[-1] = bias
    tasks = sampler.draw_tasks(20)
    arm = sampler.collect(tasks, agent.policy, agent.initial_state(tasks)).action.argmax(-1)
    assert ((arm.diff() == 0) == (bias > 0)).all() and len(arm[..., 0].unique()) > 1


def test_a_run_of_format_1_still_ignores_the_masks_that_it_was_trained_to_ignore():
    class Lenient(Shelf):
        def step(self, action):
            return self.reset()[0], 1.0, False, False, {}

    plain = wages(observations=Shelf.observation_space, actions=Discrete(4))
    run, masked = train_tiny("rl2", plain, steps=100), alone(lambda task: Lenient())
    with pytest.raises(metarl.UsageError, match="had no action masks"):
        metarl.evaluate(run, tasks=masked, count=2, workers=0)
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"format": 1}))
    assert metarl.evaluate(run, tasks=masked, count=2, workers=0)["return"] == 5
