"""Other people's environments, as they come."""

import importlib

import numpy as np
import pytest
from environments import score
from helpers import train_tiny
from puzzles import alone

import metarl

pytestmark = pytest.mark.exhaustive


def recipe(suite):
    return importlib.import_module(f"examples.{suite}_tasks").tasks


@pytest.mark.parametrize("suite", ["minigrid", "popgym", "dm_control"])
def test_a_recipe_passes_the_check_and_trains_with_workers(suite):
    assert metarl.check(recipe(suite)) == []
    run = train_tiny("rl2", recipe(suite), steps=2500, workers=2)
    assert score(run, recipe(suite), count=4)["held_out"]


@pytest.mark.parametrize("kept", [True, False])
def test_popgym_s_arms_are_kept_across_episodes_only_by_the_recipe(kept):
    env = importlib.import_module("examples.popgym_tasks").KeepArms({"arms": [0.9, 0, 0, 0, 0]})
    env, returns = env if kept else env.unwrapped, []
    for seed in range(50):
        env.reset(seed=seed)
        returns.append(sum(env.step(0)[1] for _ in range(20)))
    assert (np.mean(returns) == pytest.approx(0.8, abs=0.1)) == kept and np.std(returns) > 0.05


def baselines3(name, horizon, **options):
    envs = importlib.import_module("stable_baselines3.common.envs")
    return alone(lambda task: getattr(envs, name)(**options), horizon)


@pytest.mark.parametrize("agent", ["rl2", "maml-trpo"])
@pytest.mark.parametrize(
    ("name", "horizon", "lowest", "highest"),
    [("BitFlippingEnv", 10, -10, 0), ("FakeImageEnv", 10, 0, 0), ("SimpleMultiObsEnv", 20, -2, 1)],
)
def test_stable_baselines3_s_environments_train(agent, name, horizon, lowest, highest):
    tasks = baselines3(name, horizon)
    assert lowest - 1e-5 <= score(train_tiny(agent, tasks), tasks)["return"] <= highest


@pytest.mark.parametrize("agent", ["rl2", "maml-trpo"])
@pytest.mark.parametrize("kind", ["", "MultiDiscrete", "MultiBinary", "Box"])
def test_its_identity_environments_reach_their_optimum(agent, kind):
    tasks = baselines3(
        f"IdentityEnv{kind}", 5, ep_length=5, **({} if kind == "Box" else {"dim": 3})
    )
    steps, options = 150_000 if agent == "maml-trpo" else 40_000, {}
    if kind == "Box":  # it pays only within 0.05, which MAML's default inner step overshoots
        steps, options = (600_000, {"inner_lr": 0.001}) if agent == "maml-trpo" else (1_000_000, {})
    run = metarl.train(agent, tasks, steps=steps, agent_options=options, validations=0, workers=0)
    result = score(run, tasks, count=30, deterministic=True)
    assert result["return"] > 4.9 and result["random"]["return"] < 2.5
