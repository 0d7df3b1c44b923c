import pickle
import warnings
from collections import Counter

import metaworld
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP
from metaworld.utils import reward_utils
from scipy.spatial.transform import Rotation

import metarl
from metarl.envs.meta_world import lean
from metarl.envs.meta_world.batch import SawyerBatch
from metarl.run import registry

# Each of these has a trap of its own: live views, a latch, contacts, a stale first observation.
SAMPLE = ["basketball", "bin-picking", "door-lock", "stick-push", "window-close", "coffee-push"]
CLASSES = [
    name if name in SAMPLE else pytest.param(name, marks=pytest.mark.exhaustive)
    for name in registry.ML1_CLASSES
]


def official_task(task, shows_goal):
    data = {
        "env_cls": ALL_V3_ENVIRONMENTS[task["name"]],
        "rand_vec": np.array(task["rand_vec"]),
        "partially_observable": not shows_goal,
    }
    return metaworld.Task(task["name"], pickle.dumps(data))


def official_episode(env, choose):
    observations, actions, outcomes = [env.reset()[0]], [], []
    for _ in range(500):
        actions.append(np.clip(choose(observations[-1].copy()), -1, 1).astype(np.float32))
        observation, reward, _, _, info = env.step(actions[-1])
        observations.append(observation)
        outcomes.append((reward, info["success"]))
    return np.array(observations), np.array(actions), np.array(outcomes, float)


@pytest.mark.parametrize("name", CLASSES)
def test_whole_episodes_match_the_official_environment(name):
    """One official environment changes task and resets again. Our rows run side by side."""
    seed = 1 if name == "box-close" else 0  # its expert fails on many goals
    first, second = metarl.make_tasks(f"ml1-{name}").sample(2, seed=seed)
    tasks, rng = [first, second, second], np.random.default_rng(0)
    env, expert = ALL_V3_ENVIRONMENTS[f"{name}-v3"](), ENV_POLICY_MAP[f"{name}-v3"]().get_action
    random, episodes = lambda _: rng.uniform(-1, 1, 4), []
    with warnings.catch_warnings(action="ignore"):
        for task, choose in zip(tasks, [expert, random, expert], strict=True):
            env.set_task(official_task(task, shows_goal=True))
            episodes.append(official_episode(env, choose))
    observations, actions, outcomes = (np.stack(part, 1) for part in zip(*episodes, strict=True))
    env.set_task(official_task(first, shows_goal=False))
    replay = iter(actions[:, 0])
    hidden = official_episode(env, lambda _: next(replay))

    def compare(batch, observations, actions, outcomes):
        np.testing.assert_allclose(batch.reset(), observations[0], rtol=0, atol=1e-9)
        steps = [batch.step(action, np.ones(len(action), bool)) for action in actions]
        seen = [step.observation for step in steps]
        np.testing.assert_allclose(seen, observations[1:], rtol=0, atol=1e-9)
        np.testing.assert_allclose([s.reward for s in steps], outcomes[..., 0], rtol=0, atol=1e-9)
        np.testing.assert_array_equal([step.success for step in steps], outcomes[..., 1])

    compare(SawyerBatch(tasks, labels=np.zeros((3, 0))), observations, actions, outcomes)
    alone = SawyerBatch([first], labels=None)
    for _ in range(2):
        compare(alone, *(part[:, None] for part in hidden))
    assert outcomes[..., 1].any(), "the expert never succeeded, so success went untested"
    assert not np.allclose(outcomes[:, 0, 0], outcomes[:, 2, 0], rtol=0, atol=1e-9)


def goals_of(official_tasks):
    return {(t.env_name, *pickle.loads(t.data)["rand_vec"].tolist()) for t in official_tasks}


def goals(tasks, count, split):
    return {(task["name"], *task["rand_vec"]) for task in tasks.sample(count, split)}


@pytest.mark.parametrize(
    ("name", "benchmark"),
    [
        ("ml1-push", lambda seed: metaworld.ML1("push-v3", seed)),
        *(
            pytest.param(name, getattr(metaworld, name.upper()), marks=pytest.mark.exhaustive)
            for name in ("ml10", "ml45", "mt10", "mt50")
        ),
    ],
)
def test_goals_are_the_official_benchmark_s(name, benchmark):
    official, tasks = benchmark(3), metarl.make_tasks(name, seed=3)
    train, test = goals_of(official.train_tasks), goals_of(official.test_tasks)
    assert goals(tasks, len(train), "train") == train
    assert goals(tasks, len(test or train), "test") == (test or train)
    assert not goals(tasks, 200, "validation") & (train | test)
    fresh = goals(metarl.make_tasks(name, seed=3, goals="fresh"), 200, "train")
    assert len(fresh) == 200 and not fresh & (train | test)


@pytest.mark.parametrize("count", [1, 7, 10, 23, 600])
def test_any_batch_size_is_balanced_over_classes(count):
    tasks = metarl.make_tasks("ml10")
    counts = Counter(task["name"] for task in tasks.sample(count))
    assert counts.total() == count
    assert set(counts.values()) <= {count // 10, count // 10 + 1}
    assert not counts.keys() & {task["name"] for task in tasks.sample(5, "test")}


def test_mixed_classes_keep_their_rows_and_mt_shows_the_task():
    tasks = metarl.make_tasks("mt10")
    batch, action = tasks.sample(13), np.random.default_rng(0).uniform(-1, 1, (13, 4))
    together = tasks.make_env(batch, None)
    together.reset()
    step = together.step(action, np.ones(13, bool))
    for row, task in enumerate(batch):
        alone = tasks.gym_env(task)
        alone.reset()
        observation, reward, _, _, info = alone.step(action[row])
        assert (observation.tolist(), reward) == (step.observation[row].tolist(), step.reward[row])
        assert observation[36:39].any() and "success" in info
        assert tasks.groups()[observation[39:].argmax()] == task["name"]


def test_results_name_classes_goals_and_what_is_held_out():
    options = {"horizon": 3, "goals": "fresh"}
    result = metarl.evaluate(
        metarl.train("random", "ml10", task_options=options, workers=0), tasks=10, workers=0
    )
    assert [scores["tasks"] for scores in result["classes"].values()] == [2] * 5
    assert result["held_out"] and result["distribution"]["goals"] == "fresh"
    run = metarl.train("random", "mt10", task_options={"horizon": 3}, workers=0)
    assert not metarl.evaluate(run, tasks=10, workers=0)["held_out"]


def test_held_out_classes_are_validated_on_and_never_trained_on():
    names = ["push-v3", "window-open-v3"]
    whole, rest = metarl.make_tasks("ml10"), metarl.make_tasks("ml10", hold_out=", ".join(names))
    others = [task for task in whole.sample(500) if task["name"] not in names]
    assert sorted(map(repr, rest.sample(400))) == sorted(map(repr, others))
    assert Counter(task["name"] for task in rest.sample(6, "validation")) == dict.fromkeys(names, 3)
    assert rest.sample(10, "test") == whole.sample(10, "test")
    with pytest.raises(metarl.UsageError, match="drawer-open"):
        metarl.make_tasks("ml10", hold_out="drawer-open-v3")
    with pytest.raises(metarl.UsageError, match="no class"):
        metarl.make_tasks("ml1-push", hold_out="push-v3")


def test_a_goal_that_the_class_rejects_is_an_error_not_a_hang():
    env = metarl.make_tasks("ml1-push").gym_env({"name": "push-v3", "rand_vec": [0, 0.7, 0.02] * 2})
    with pytest.raises(metarl.UsageError, match="rejects"):
        env.reset()


def test_the_registry_names_every_class():
    assert [f"{name}-v3" for name in registry.ML1_CLASSES] == list(ALL_V3_ENVIRONMENTS)


@given(st.integers(0, 2**31))
def test_quick_helpers_equal_the_official_ones(seed):
    rng = np.random.default_rng(seed)
    matrix = Rotation.random(random_state=seed).as_matrix()
    expected = Rotation.from_matrix(matrix).as_quat()
    np.testing.assert_allclose(lean.Rotation.from_matrix(matrix).as_quat(), expected, atol=1e-14)
    arguments = (rng.normal(), tuple(np.sort(rng.normal(size=2))), rng.random(), "long_tail")
    assert lean.tolerance(*arguments) == pytest.approx(
        reward_utils.tolerance(*arguments), abs=1e-15
    )


def test_a_main_class_is_all_that_validation_draws_and_changes_no_training_task():
    plain, focused = metarl.make_tasks("mt10"), metarl.make_tasks("mt10", main="push-v3")
    assert {task["name"] for task in focused.sample(10, "validation")} == {"push-v3"}
    assert len({task["name"] for task in plain.sample(10, "validation")}) == 10
    for split in ("train", "test"):
        assert focused.sample(10, split) == plain.sample(10, split)
    with pytest.raises(metarl.UsageError, match="push-v3"):
        metarl.make_tasks("mt10", main="push")
