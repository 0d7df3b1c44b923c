import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple
from helpers import TRAINABLE, command, make, train_tiny
from hypothesis import given
from hypothesis import strategies as st
from toys import Guess

import metarl
from metarl.core import spaces
from metarl.core.actions import action_decoder
from metarl.run.problem_record import space_from_json, space_to_json

LEAVES = [
    Box(-1, 3, (2, 2), np.float64),
    Box(0, 255, (3,), np.uint8),
    Box(np.float32([-np.inf, 0.1]), np.float32([0.3, np.inf])),
    Box(0, 1, ()),
    Discrete(3, start=-5),
    MultiDiscrete([[2, 3]], start=[[1, -1]]),
]
NESTED = Dict(z=LEAVES[0], a=Tuple([LEAVES[4], LEAVES[5]]))
any_space = st.recursive(
    st.sampled_from(LEAVES),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("zab"), parts, min_size=1).map(Dict)
    ),
    max_leaves=4,
)


class Wanderer(gymnasium.Env):
    """Random observations from any space. It insists on valid actions, and ends early."""

    def __init__(self, task, observations=LEAVES[0], actions=LEAVES[4]):
        self.task, self.observation_space, self.action_space = task, observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample()

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observe(), self.reward(), self.np_random.random() < 0.3, False, {}

    def reward(self):
        return self.task["pay"]


def wanderers(cls=Wanderer, horizon=5, **settings):
    return metarl.GymTasks(lambda rng: {"pay": rng.random()}, lambda t: cls(t, **settings), horizon)


@given(any_space)
def test_encoding_equals_gymnasium_s_flatten_and_spaces_survive_storage(space):
    space.seed(0)
    samples = [space.sample() for _ in range(3)]
    expected = [gymnasium.spaces.flatten(space, sample) for sample in samples]
    np.testing.assert_array_equal(
        spaces.encode(space, spaces.stack(space, samples), np.ones(3, bool)), expected
    )
    stored = json.dumps(space_to_json(space), allow_nan=False)
    restored = space_from_json(json.loads(stored))
    assert restored == space and gymnasium.spaces.flatten_space(
        restored
    ) == gymnasium.spaces.flatten_space(space)


def test_actions_span_bounded_axes_and_are_clipped_on_the_others():
    decode = action_decoder(Box(np.float32([2, 0, -np.inf]), np.float32([6, np.inf, np.inf])))
    assert decode(np.array([[-1, -3, -3], [0.5, 3, 3], [9, 0, 0]])).tolist() == [
        [2, 0, -3],
        [5, 3, 3],
        [6, 0, 0],
    ]


@pytest.mark.parametrize("agent", ["rl2", "maml-trpo"])
@pytest.mark.parametrize("actions", [LEAVES[0], LEAVES[2], LEAVES[4]])
def test_awkward_spaces_train_evaluate_and_load(agent, actions):
    tasks = wanderers(observations=NESTED, actions=actions)
    run = train_tiny(agent, tasks, steps=100)
    assert 0 < metarl.evaluate(run, tasks=tasks, count=3)["return"] < 5
    env, trained = Wanderer({"pay": 1.0}, NESTED, actions), metarl.load(run)
    assert min(trained.adapt(env)) >= 1
    assert actions.contains(trained.act(env.reset()[0]))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"observations": Dict(words=Text(5))}, "Text observations"),
        ({"observations": gymnasium.spaces.Sequence(Discrete(3))}, "Sequence observations"),
        ({"actions": Text(3)}, "Text actions"),
        ({"horizon": None}, "no time limit"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(settings, named):
    with pytest.raises(metarl.UsageError, match=named):
        wanderers(**settings)


def test_a_time_limit_wrapper_gives_the_horizon():
    limited = lambda task: gymnasium.wrappers.TimeLimit(Wanderer(task), 7)  # noqa: E731
    assert metarl.GymTasks(lambda rng: {"pay": 1}, limited).horizon == 7


def test_an_observation_overwritten_in_place_is_copied():
    class Scribbler(Wanderer):
        shared = np.zeros((2, 2))

        def observe(self):
            self.shared[:] = self.task["pay"]
            return self.shared

    agent, sampler = make("rl2", wanderers(Scribbler))
    tasks = sampler.draw_tasks(3)
    episodes = sampler.collect(tasks, agent.policy, agent.initial_state(tasks))
    np.testing.assert_allclose(episodes.observation[:, 0, 0, :1], tasks.features)


def test_a_run_trained_on_an_object_says_that_it_needs_it():
    run = train_tiny("rl2", wanderers(), steps=50)
    for words in (["eval", run], ["resume", run, "--steps", 500]):
        status, _, errors = command(*words)
        assert status == 2 and "tasks=" in errors
    with pytest.raises(metarl.UsageError, match="observation_space"):
        metarl.evaluate(run, tasks=wanderers(observations=NESTED))
    metarl.resume(run, steps=500, tasks=wanderers())
    assert (
        metarl.evaluate(run, tasks=wanderers(), count=2, checkpoint="latest")["train_steps"] >= 500
    )


def test_a_script_without_a_main_guard_uses_workers_with_its_own_classes(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gymnasium, metarl, os\n"
        "parent = os.getpid()\n"
        "class Elsewhere(gymnasium.RewardWrapper):\n"
        "    def reward(self, reward): return float(os.getpid() != parent)\n"
        "tasks = metarl.GymTasks(lambda rng: {'g': rng.random()},\n"
        "    lambda task: Elsewhere(gymnasium.make('Pendulum-v1', g=task['g'])), horizon=4)\n"
        "run = metarl.train('rl2', tasks, steps=1, workers=2, validations=0)\n"
        "print(metarl.evaluate(run, tasks=tasks, count=2, workers=2)['return'])\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "4.0\n"


class Unseeded(Wanderer):
    def reward(self):
        return np.random.random()


class Indifferent(Wanderer):
    def reward(self):
        return 1.0


class Outside(Wanderer):
    def observe(self):
        return super().observe() + 4


class NanReward(Wanderer):
    def reward(self):
        return np.nan if self.task["pay"] > 0.5 else 0.0


class Endless(Wanderer):
    def step(self, action):
        return np.zeros((2, 2)), self.reward(), False, False, {}


class Raises(Wanderer):
    def reward(self):
        return 1 / 0


@pytest.mark.parametrize(
    ("tasks", "found"),
    [
        (wanderers(Unseeded), "unseeded randomness"),
        (metarl.GymTasks(lambda rng: {"pay": np.random.random()}, Wanderer, 5), "unseeded"),
        (wanderers(Indifferent), "tasks change nothing"),
        (wanderers(Outside), "outside the space"),
        (wanderers(NanReward), "NaN"),
        (wanderers(Endless, horizon=10**6), "never ended"),
        (wanderers(Raises), "ZeroDivisionError"),
    ],
)
def test_check_finds_each_mistake_and_only_it(tasks, found, monkeypatch):
    monkeypatch.setattr("metarl.commands.check.MAX_STEPS", 100)
    (problem,) = metarl.check(tasks)
    assert found in problem


def test_check_passes_sound_environments_and_sets_the_exit_status():
    assert metarl.check(wanderers(observations=NESTED)) == []
    assert command("check", "examples.pendulum:tasks")[:2] == (0, "No problems found.\n")
    assert command("check", "toys:Exploding")[0] == 1


@pytest.mark.parametrize("agent", TRAINABLE)
def test_a_loaded_agent_is_the_trained_one(agent):
    tasks = Guess(discrete=agent == "promp")
    run = train_tiny(agent, tasks, steps=300)
    trained, (task,) = metarl.load(run), tasks.sample(1)
    if agent == "oracle":
        with pytest.raises(metarl.UsageError, match="features"):
            trained.act(np.zeros(2))
    trained.reset(features=tasks.features(task))
    fresh = {name: value.clone() for name, value in trained.state.items()}
    assert len(trained.adapt(tasks.gym_env(task), stages=2)) == 2
    assert any(not value.equal(fresh[name]) for name, value in trained.state.items())
    assert tasks.action_space.contains(trained.act(np.zeros(2)))
    trained.observe(1.0, False)
    trained.reset(features=tasks.features(task))
    assert all(value.equal(fresh[name]) for name, value in trained.state.items())


class Plain(metarl.TaskDistribution):
    """Not a dataclass."""

    def __init__(self):
        self.inner = Guess()
        self.observation_space, self.action_space = Box(-9, 9, (2,)), Box(-1, 1, (1,))
        self.horizon, self.cheap = 4, True

    def draw(self, rng):
        return {"side": rng.normal()}

    def make_env(self, tasks, rng):
        return self.inner.make_env(tasks, rng)


def test_a_class_with_its_own_init_trains_and_evaluates_by_name():
    run = train_tiny("rl2", f"{__name__}:Plain", steps=50, task_options={"seed": 2})
    assert metarl.evaluate(run, tasks=2)["distribution"]["seed"] == 2


def test_other_tasks_are_scored_as_given_but_never_taken_for_the_run_s_own():
    run, longer = train_tiny("rl2", "bandit", steps=50), metarl.make_tasks("bandit", pulls=100)
    assert metarl.evaluate(run, tasks=longer, count=100)["return"] == pytest.approx(50, abs=8)
    assert not metarl.evaluate(run, tasks=longer, count=100)["own_tasks"]
    with pytest.raises(metarl.UsageError, match="not the run's own"):
        metarl.resume(run, steps=1000, tasks=longer)


@pytest.mark.parametrize("agent", TRAINABLE)
def test_tasks_without_numbers_suit_all_but_the_oracle(agent):
    tasks = metarl.GymTasks(lambda rng: {"colour": rng.choice(["red", "blue"])}, Indifferent, 5)
    if agent == "oracle":
        with pytest.raises(metarl.UsageError, match="features"):
            train_tiny(agent, tasks)
    else:
        result = metarl.evaluate(train_tiny(agent, tasks, steps=150), tasks=tasks, count=2)
        assert result["return"] >= 1 and not result["held_out"]
