"""What an environment returns gives the right score, or a refusal that names the cause."""

import math
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from environments import Wage, report_rows, score, true_return, wages
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from helpers import command, train_tiny
from toys import Guess, Scripted

import metarl
from metarl.run.history import read_history
from metarl.run.run_dir import RunDir

NESTED = Dict(arm=Dict(angle=Box(-1, 1, (2,)), mode=Discrete(3)))


@pytest.mark.parametrize(
    ("change", "space", "named"),
    [
        ({"observation": np.zeros((3, 2))}, None, r"observation has shape \(3, 2\)"),
        ({"observation": 0.5}, None, r"observation has shape \(\)"),
        ({"observation": None}, None, "observation is not an array"),
        ({"observation": {"arm": {"mode": 1}}}, NESTED, r"\['arm'\]\['angle'\] .* missing"),
        ({"observation": {"arm": {"angle": [0], "mode": 1}}}, NESTED, r"\['angle'\] has shape"),
        ({"observation": {"arm": {"angle": [0, 0], "mode": 3}}}, NESTED, r"\['mode'\] is 3"),
        ({"observation": 1.5}, Discrete(3), "observation is 1.5"),
        ({"reward": np.ones(2)}, None, "reward must be one number"),
        ({"reward": None}, None, "reward must be one number"),
        ({"terminated": 0.3}, None, "terminated must be true or false"),
        ({"info": {"success": 0.05}}, None, r"info\['success'\] .* not 0.05"),
        ({"info": {"is_success": math.nan}}, None, r"info\['is_success'\] .* not nan"),
        ({"info": {"success": "no"}}, None, "success"),
    ],
)
def test_training_refuses_wrong_output_naming_the_key_and_the_task(change, space, named):
    def make(task):  # only a few tasks are at fault, and not the first
        spoil = (lambda time, step: change if time == 2 else {}) if task["rare"] else None
        return Wage(spoil=spoil, observations=space)

    tasks = metarl.GymTasks(lambda rng: {"rare": bool(rng.random() < 0.05)}, make, horizon=3)
    with pytest.raises(metarl.RunError, match=named + r".*in the task \{'rare': True\}"):
        train_tiny("rl2", tasks, steps=3000)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda rows: {"reward": 1.0}, "reward must hold a number for each"),
        (lambda rows: {"reward": np.ones(1)}, "reward must hold a number for each"),
        (lambda rows: {"success": np.full(rows, 0.5)}, "success must be true or false"),
        (lambda rows: {"terminated": np.ones((rows, 1), bool)}, "terminated has shape"),
    ],
)
def test_a_batched_environment_is_not_broadcast(change, named):
    class Faulty(Guess):
        def extra(self, time, tasks, step):
            return change(len(tasks))

    with pytest.raises(metarl.RunError, match=named):
        train_tiny("rl2", Faulty())
    assert not Path("run").exists()


def test_flags_may_be_numbers_or_one_for_all_rows():
    class Loose(Guess):
        def make_env(self, tasks, rng):
            ones = np.ones(len(tasks))
            rule = lambda time, *_: {"reward": ones, "terminated": time == 3, "success": ones}  # noqa: E731
            return Scripted(tasks, rng, rule)

    result = score(train_tiny("random", Loose()), Loose())
    assert (result["return"], result["success"]) == (3, 1)


@pytest.mark.parametrize(
    ("key", "at", "success"), [("success", 2, 1), ("is_success", 2, 0), ("is_success", 4, 1)]
)
def test_success_counts_at_any_step_and_is_success_at_the_last(key, at, success):
    tasks = wages(spoil=lambda time, step: {"info": {key: np.float32(time == at)}})
    assert score(train_tiny("random", tasks), tasks)["success"] == success


def test_time_limits_that_differ_need_a_horizon_and_then_each_is_kept():
    def limited(**horizon):
        make = lambda task: gymnasium.wrappers.TimeLimit(Wage(), task["steps"])  # noqa: E731
        return metarl.GymTasks(lambda rng: {"steps": int(rng.integers(2, 30))}, make, **horizon)

    with pytest.raises(metarl.RunError, match="longest as its horizon"):
        train_tiny("rl2", limited())
    tasks = limited(horizon=30)
    expected = np.mean([task["steps"] for task in tasks.sample(10, "test")])
    assert score(train_tiny("random", tasks), tasks)["return"] == pytest.approx(expected)


def test_one_environment_for_all_tasks_is_refused():
    shared = Wage()

    def make(task):
        shared.wage = task["wage"]
        return gymnasium.wrappers.TimeLimit(shared, 3)

    with pytest.raises(metarl.RunError, match="same environment twice"):
        train_tiny("rl2", metarl.GymTasks(lambda rng: {"wage": rng.random()}, make))


def test_tasks_that_differ_in_their_observations_are_refused():
    make = lambda task: Wage(observations=Discrete(task["states"]))  # noqa: E731
    tasks = metarl.GymTasks(lambda rng: {"states": int(rng.integers(2, 9))}, make, 3)
    with pytest.raises(metarl.RunError, match="differ in observations"):
        train_tiny("rl2", tasks)


def test_a_simulation_that_mujoco_quietly_resets_counts_as_diverged():
    def make(task):
        env = gymnasium.make("InvertedPendulum-v5", max_episode_steps=3)
        env.unwrapped.model.opt.gravity[0] = 1e15 * task["wild"]
        return env

    tasks = metarl.GymTasks(lambda rng: {"wild": int(rng.random() < 0.3)}, make)
    wild = sum(task["wild"] for task in tasks.sample(10, "test"))
    assert score(train_tiny("random", tasks), tasks)["diverged_episodes"] == wild > 0


def test_a_mean_over_survivors_is_never_shown_as_the_score():
    def spoil(time, step):
        return {"reward": math.nan} if step["reward"] < -8 else {}

    sound, fragile = wages(factor=-1), wages(factor=-1, spoil=spoil)
    run = train_tiny("rl2", fragile, steps=300, validation_tasks=20)
    result = score(run, fragile, count=20)
    assert result["return"] is result["return_ci"] is result["trial_return"] is None
    assert result["survivors_return"] > -true_return(sound, 20)
    (row,) = report_rows(run)
    assert row["return"] == "" and int(row["diverged_episodes"]) > 0
    assert "episodes diverged" in Path("report.html").read_text()
    assert not any("validation/return_after" in row for row in read_history(run))
    assert "diverged" in command("eval", train_tiny("random", "toys:Exploding", "named"))[1]


def test_the_order_of_a_dict_s_keys_changes_no_action():
    class Fixed(Wage):
        def reset(self, **_):
            return {"far": np.array([0.9]), "near": np.array([-0.2])}, {}

        def step(self, action):
            return self.reset()[0], float(action[0]), False, False, {}

    def ordered(*keys):
        space = Dict([(key, Box(-1, 1, (1,))) for key in keys])
        make = lambda task: Fixed(observations=space, actions=Box(-1, 1, (1,)))  # noqa: E731
        return metarl.GymTasks(lambda rng: {"k": rng.random()}, make, horizon=3)

    run = train_tiny("rl2", ordered("near", "far"), steps=200)
    ours, swapped = (score(run, ordered(*keys)) for keys in (("near", "far"), ("far", "near")))
    assert ours["curve"] == swapped["curve"]


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3, dtype=np.int16),
        MultiDiscrete([2, 4], dtype=np.uint8),
        Box(-np.inf, np.inf, (2,), np.int64),
        Box(0, np.inf, (2,), np.int32),
    ],
    ids=str,
)
def test_integer_spaces_survive_the_run_s_record(space):
    tasks = wages(observations=space, actions=Discrete(2, dtype=np.int8))
    run = train_tiny("rl2", tasks, steps=100)
    assert RunDir.open(run).problem().observation_space == space
    assert score(run, tasks)["return"] == pytest.approx(true_return(tasks))


def test_an_action_box_with_only_an_upper_bound_is_learned():
    class Aim(Wage):
        def step(self, action):
            return np.zeros((2, 3)), -abs(float(action[0]) + 21), False, False, {}

    make = lambda task: Aim(actions=Box(-np.inf, -20, (1,)))  # noqa: E731
    tasks = metarl.GymTasks(lambda rng: {"k": rng.random()}, make, horizon=2)
    run = train_tiny("rl2", tasks, steps=5000, agent_options={"tasks_per_batch": 16, "lr": 0.02})
    assert score(run, tasks, deterministic=True)["return"] > -0.5  # the bound itself earns −2
