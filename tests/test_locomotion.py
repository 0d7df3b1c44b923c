import gymnasium
import mujoco
import numpy as np
import pytest

import metarl


def ant_costs(info):
    return info["reward_ctrl"] / 0.5, info["reward_contact"]  # −‖a‖² and −contact cost


def along(task, info):
    return np.dot(task["direction"], [info["x_velocity"], info["y_velocity"]])


# Each family's reward, from what Gymnasium itself reports.
FAMILIES = {
    "cheetah-dir": (
        "HalfCheetah-v5",
        lambda task, info, env: task["direction"] * info["x_velocity"] + info["reward_ctrl"] / 2,
    ),
    "cheetah-vel": (
        "HalfCheetah-v5",
        lambda task, info, env: (
            info["reward_ctrl"] / 2 - abs(info["x_velocity"] - task["velocity"])
        ),
    ),
    "ant-dir": (
        "Ant-v5",
        lambda task, info, env: along(task, info) + own_terms(info),
    ),
    "ant-vel": (
        "Ant-v5",
        lambda task, info, env: (
            1.05 - abs(info["x_velocity"] - task["velocity"]) + np.dot([0.005, 1], ant_costs(info))
        ),
    ),
    "ant-goal": (
        "Ant-v5",
        lambda task, info, env: (
            np.dot([0.1, 1], ant_costs(info))
            - np.abs(env.get_body_com("torso")[:2] - task["goal"]).sum()
        ),
    ),
    "humanoid-dir": (
        "Humanoid-v5",
        lambda task, info, env: 1.25 * along(task, info) + own_terms(info),
    ),
    "walker-params": ("Walker2d-v5", lambda task, info, env: info["x_velocity"] + own_terms(info)),
    "hopper-params": ("Hopper-v5", lambda task, info, env: info["x_velocity"] + own_terms(info)),
}
SETTINGS = {
    "ant-vel": {"terminate_when_unhealthy": False},
    "ant-goal": {
        "terminate_when_unhealthy": False,
        "exclude_current_positions_from_observation": False,
    },
}


def own_terms(info):
    return info["reward_survive"] + info["reward_ctrl"] + info.get("reward_contact", 0)


def official(name, task, rng):
    env = gymnasium.make(FAMILIES[name][0], **SETTINGS.get(name, {})).unwrapped
    if name.endswith("params"):
        for array, factors in task.items():
            getattr(env.model, array)[:] *= factors
        mujoco.mj_setConst(env.model, env.data)
    env.np_random = rng
    return env


@pytest.mark.parametrize("name", FAMILIES)
def test_rows_match_gymnasium_step_for_step(name):
    tasks = metarl.make_tasks(name)
    batch, shared = tasks.sample(4), np.random.default_rng(0)
    ours = tasks.make_env(batch, np.random.default_rng(0))
    theirs = [official(name, task, shared) for task in batch]
    assert tasks.action_space == theirs[0].action_space
    rng, falls, touched = np.random.default_rng(1), 0, False
    for _ in range(2):
        np.testing.assert_array_equal(ours.reset(), [env.reset()[0] for env in theirs])
        active = np.ones(4, bool)
        for _ in range(200):
            action = rng.uniform(
                tasks.action_space.low, tasks.action_space.high, (4, theirs[0].model.nu)
            )
            step = ours.step(action, active)
            for row in np.flatnonzero(active):
                observation, _, terminated, _, info = theirs[row].step(action[row])
                reward = FAMILIES[name][1](batch[row], info, theirs[row])
                np.testing.assert_allclose(step.observation[row], observation, rtol=0, atol=1e-9)
                assert step.reward[row] == pytest.approx(reward, abs=1e-9)
                assert terminated == (step.terminated is not None and step.terminated[row])
                touched |= theirs[row].data.cfrc_ext.any()
                falls, active[row] = falls + terminated, not terminated
    assert touched
    assert (falls > 0) == tasks.ends_on_fall


def test_the_parity_test_would_notice_another_body():
    tasks = metarl.make_tasks("hopper-params")
    first, second = tasks.sample(2)
    ours, theirs = tasks.gym_env(first), official("hopper-params", second, None)
    ours.reset(seed=0), theirs.reset(seed=0)
    assert not np.allclose(ours.step(np.ones(3))[0], theirs.step(np.ones(3))[0], atol=1e-3)


@pytest.mark.parametrize("name", ["walker-params", "ant-goal", "ml1-basketball", "ml1-door-lock"])
def test_an_earlier_task_leaves_nothing_behind(name):
    def episode(task):
        env = tasks.gym_env(task)
        seen = [env.reset(seed=0)[0]]
        env.action_space.seed(0)
        for _ in range(15):
            seen += env.step(env.action_space.sample())[:2]
        return np.hstack(seen)

    tasks = metarl.make_tasks(name)
    first, second = tasks.sample(2, "validation")
    before, between, after = episode(first), episode(second), episode(first)
    np.testing.assert_array_equal(before, after)
    assert not np.array_equal(before, between)


@pytest.mark.parametrize("name", ["humanoid-dir", "cheetah-vel", "ml1-reach"])
def test_a_diverged_row_is_flagged_and_its_neighbours_are_not(name, tmp_path, capfd):
    tasks = metarl.make_tasks(name)
    env = tasks.make_env(tasks.sample(3), np.random.default_rng(0))
    env.reset()
    rows = env.classes[0][1].rows if name.startswith("ml1") else env.rows
    rows.part(mujoco.mjtState.mjSTATE_QVEL)[1] = np.nan
    step = env.step(np.zeros((3, *tasks.action_space.shape)), np.ones(3, bool))
    assert step.diverged.tolist() == [False, True, False]
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_tasks_cover_their_ranges():
    def draws(name, key, **options):
        return np.array([task[key] for task in metarl.make_tasks(name, **options).sample(2000)])

    assert np.percentile(draws("cheetah-vel", "velocity"), [0, 50, 100]) == pytest.approx(
        [0, 1.5, 3], abs=0.1
    )
    radius = np.linalg.norm(draws("ant-goal", "goal"), axis=1)
    assert (radius.max(), np.median(radius)) == pytest.approx((3, 3 / 2**0.5), abs=0.06)
    assert set(map(tuple, draws("ant-dir", "direction", forward_back=True))) == {(1, 0), (-1, 0)}
    for key, base in (("body_mass", 1.5), ("dof_damping", 1.3)):
        factors = draws("walker-params", key)
        assert (factors.min(), factors.max()) == pytest.approx((base**-3, base**3), rel=0.01)
