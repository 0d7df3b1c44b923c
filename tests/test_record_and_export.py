"""Getting trajectories, states and policies out."""

from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from environments import Wage
from helpers import ROOT, WORKERS, command, train_tiny
from puzzles import ACTIONS, Copy, Corners, Shelf, alone

import metarl
from metarl.core import spaces


def test_a_recording_replays_in_the_environment_and_in_the_loaded_agent():
    run = train_tiny("rl2", "gridworld", steps=500, agent_options={"episodes": 3})
    trials, agent = metarl.record(run, count=4), metarl.load(run)
    assert trials.rewards.shape == trials.actions.shape == (4, 3, 15) and len(trials) == 4
    scores = metarl.evaluate(run, tasks=4, per_task=True)["per_task"]
    assert trials.rewards.sum(-1) == pytest.approx(np.array(scores["return"]), abs=1e-5)
    for index, task in enumerate(trials.tasks):
        env = metarl.make_tasks("gridworld").gym_env(task)
        observation, _ = env.reset()
        for time, action in enumerate(trials.actions[index, 0]):
            assert np.array_equal(observation, trials.observations[index, 0, time])
            observation, reward, *_ = env.step(action)
            assert reward == pytest.approx(trials.rewards[index, 0, time])

    trials = metarl.record(run, count=1, stages=1, deterministic=True)
    for time in range(15):
        assert agent.act(trials.observations[0, 0, time], True) == trials.actions[0, 0, time]
        hidden = trials.states["memory.hidden"][0, 0]
        assert hidden[time] == pytest.approx(agent.state["memory.hidden"][0], abs=1e-6)
        assert not np.allclose(hidden[time - 1], hidden[time])
        agent.observe(trials.rewards[0, 0, time], False)


def test_a_recording_of_maml_has_each_stage_s_weights_and_the_environment_s_own_forms():
    def ends_early(time, step):
        return {"terminated": time == 3, "reward": step["observation"]["gear"], "info": {"t": time}}

    space = ACTIONS["dict"]
    tasks = alone(lambda task: Wage(1, ends_early, space, space), metrics=["t"])
    trials = metarl.record(
        train_tiny("maml-trpo", tasks, steps=200), 2, tasks=tasks, workers=WORKERS
    )
    assert trials.stage.tolist() == [0, 0, 0, 1, 1, 1] and (trials.metrics["t"] == 3).all()
    assert np.array_equal(trials.observations["gear"][..., 1:], trials.rewards)
    assert space.contains(spaces.row_of(trials.actions, (1, 4, 2)))
    weights = trials.states["weight0"]
    assert np.array_equal(weights[0, 0, 0], weights[1, 2, 2])
    assert not np.allclose(weights[0, 3], weights[1, 3])


def test_a_recording_too_large_for_memory_is_refused():
    with pytest.raises(metarl.UsageError, match="lower count"):
        metarl.record(train_tiny("rl2", "navigation", steps=1), count=2000, stages=1000)


@pytest.mark.exhaustive
def test_the_memory_example_finds_the_goal_in_a_trained_memory():
    from examples import memory_probe

    untrained, trained = (memory_probe.main(steps) for steps in (1, 2_000_000))
    assert Path("memory.png").stat().st_size > 10_000
    assert trained[0] > 0.8 and trained[-1] < 0.5 * untrained[-1]


def named(name, space, value):
    """A value's leaves, by the model's names for them."""
    found = {}
    for path, _ in spaces.leaves(space):
        leaf = value
        for key in path:
            leaf = leaf[key]
        found[".".join([name, *map(str, path)])] = leaf
    return found


def largest_gap(model, agent, env, steps=5):
    """Between ONNX Runtime's actions and the loaded agent's, over three episodes."""
    session = onnxruntime.InferenceSession(model)
    types = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8, "tensor(bool)": bool}
    inputs = {x.name: np.zeros(x.shape, types.get(x.type, int)) for x in session.get_inputs()}
    outputs, gaps = [output.name for output in session.get_outputs()], []

    def give(values):
        inputs.update({k: np.array(v, inputs[k].dtype) for k, v in values.items()})

    for episode in range(3):
        observation, info = env.reset(seed=episode)
        for time in range(steps):
            give(named("observation", env.observation_space, observation) | info)
            found = dict(zip(outputs, session.run(None, inputs), strict=True))
            action = agent.act(observation, deterministic=True, **info)
            wanted = named("action", env.action_space, action)
            gaps += [np.abs(found.pop(name) - value).max() for name, value in wanted.items()]
            observation, reward, _, _, info = env.step(action)
            agent.observe(reward, time + 1 == steps)
            give({name.removeprefix("next_"): value for name, value in found.items()})
            give({"reward": reward, "done": time + 1 == steps})
    return max(gaps)


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("agent", "make", "options"),
    [
        ("rl2", lambda task: Copy(ACTIONS["dict"]), {"slope_inputs": True, "reward_unit": 0.1}),
        ("maml-trpo", lambda task: gymnasium.make("Pendulum-v1"), {}),
        exhaustive("rl2", lambda task: Shelf(), {"cell": "gru", "repeat_output": True}),
        exhaustive("rl2", lambda task: Corners(key="view"), {"cell": "attention"}),
        exhaustive(
            "rl2",
            lambda task: Wage(1, None, ACTIONS["multi-discrete"], ACTIONS["tuple"]),
            {"cell": "lstm+max"},
        ),
        exhaustive("multitask", lambda task: Corners((3, 50, 50)), {}),
        exhaustive("varibad", lambda task: Shelf(), {}),
        exhaustive("pearl", lambda task: gymnasium.make("Pendulum-v1"), {"lr": 0.1}),
        exhaustive("rl2-sac", lambda task: Copy(ACTIONS["dict"]), {"cell": "mean"}),
    ],
)
def test_onnx_runtime_gives_the_same_actions_over_a_whole_trial(agent, make, options, capfd):
    run = train_tiny(agent, alone(make), steps=300, agent_options=options)
    other = train_tiny(agent, alone(make), "other", 300, options, seed=1)
    capfd.readouterr()
    assert command("export", run, "--out", "policy.onnx") == (0, "Saved policy.onnx\n", "")
    assert capfd.readouterr() == ("", "")
    assert largest_gap("policy.onnx", metarl.load(run), make({})) < 1e-4
    assert largest_gap("policy.onnx", metarl.load(other), make({})) > 1e-2
    content = Path("policy.onnx").read_bytes()
    assert (
        str(ROOT).encode() not in content
        and str(Path(torch.__file__).parent).encode() not in content
    )


@pytest.mark.parametrize(
    ("agent", "words", "error"),
    [
        ("rl2", ["--out", "policy.pt"], "name an .onnx file"),
        ("thompson", [], "no trained policy"),
        ("oracle", [], "--features"),
    ],
)
def test_what_cannot_be_exported_is_refused(agent, words, error):
    status, _, errors = command("export", train_tiny(agent, "bandit", steps=1), *words)
    assert status == 2 and error in errors and not list(Path().rglob("policy.*"))
