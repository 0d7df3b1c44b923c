"""A scripted player that knows the task earns each family's documented optimum."""

import imageio.v3 as iio
import numpy as np
import pytest
from helpers import command, train_tiny

import metarl

STAY, UP, RIGHT, DOWN, LEFT = range(5)


def mean_return(name, player, count, **options):
    """`player(task)` gives a function from an observation and the last reward to an action."""
    tasks, total = metarl.make_tasks(name, **options), 0.0
    for seed, task in enumerate(tasks.sample(count, "test")):
        env, act = tasks.gym_env(task), player(task)
        observation, reward, done = env.reset(seed=seed)[0], 0, False
        while not done:
            assert env.observation_space.contains(observation)
            observation, reward, terminated, truncated, _ = env.step(act(observation, reward))
            total, done = total + reward, terminated or truncated
    return total / count


def towards(goal, x, y):
    if x != goal[0]:
        return RIGHT if x < goal[0] else LEFT
    return STAY if y == goal[1] else UP if y < goal[1] else DOWN


def test_gridworld():
    walker = lambda task: lambda seen, _: towards(task["goal"], *seen)  # noqa: E731
    assert 4 * mean_return("gridworld", walker, 21) == pytest.approx(44.29, abs=0.005)
    assert mean_return("gridworld", lambda _: lambda *_: LEFT, 21) == pytest.approx(-1.5)


def test_dark_room():
    walker = lambda task: lambda seen, _: towards(task["goal"], *divmod(seen, 9))  # noqa: E731
    assert mean_return("dark-room", walker, 81) == pytest.approx(16.54, abs=0.005)
    assert mean_return("dark-room", lambda _: lambda *_: STAY, 81) == pytest.approx(20 / 81)


@pytest.mark.parametrize(("route", "expected"), [("key door", 2), ("key key", 1)])
def test_key_to_door(route, expected):
    def walker(task):
        stops = [task[name] for name in route.split()]

        def act(seen, reward):
            if reward:
                stops.pop(0)
            return towards(stops[0], *divmod(seen, 9))

        return act

    assert mean_return("key-to-door", walker, 30) == expected


def test_a_door_does_not_open_without_the_key():
    env = metarl.make_tasks("key-to-door").gym_env({"key": [-1, -1], "door": [0, 0]})
    env.reset(seed=0)
    steps = [env.step(move) for move in [LEFT] * 8 + [DOWN] * 8]
    assert steps[-1][0] == 0 and not any(step[1] or step[2] for step in steps)


def test_semicircle():
    flier = lambda task: lambda seen, _: np.clip(task["goal"] - seen, -0.1, 0.1)  # noqa: E731
    assert mean_return("semicircle", flier, 50) == pytest.approx(93, abs=0.7)
    assert mean_return("semicircle", lambda _: lambda *_: np.array([0, -0.1]), 5) == 0


@pytest.mark.parametrize("length", [1, 7, 60])
@pytest.mark.parametrize("active", [False, True])
@pytest.mark.parametrize(("reads_cue", "expected"), [(True, 1), (False, 0.5)])
def test_t_maze(length, active, reads_cue, expected):
    def runner(_):
        cues = []

        def act(seen, _):
            if seen[0]:
                return UP - 1 if cues[0] > 0 or not reads_cue else DOWN - 1
            cues.extend([seen[1]] if seen[1] else [])
            return RIGHT - 1 if cues else LEFT - 1

        return act

    assert mean_return("t-maze", runner, 2, length=length, active=active) == expected


def test_standing_still_in_the_t_maze_costs_one():
    assert mean_return("t-maze", lambda _: lambda *_: UP - 1, 2) == pytest.approx(-1)


@pytest.mark.parametrize(("learns", "expected"), [(True, 6.2), (False, 1.2)])
def test_harlow_is_solved_from_what_is_seen_alone(learns, expected):
    def monkey(_):
        wanted, pair = None, None

        def act(seen, reward):
            nonlocal wanted, pair
            if (seen == -1).any():
                if reward == -1 and learns:
                    wanted = max(pair - {wanted})
                return int(seen.argmin() > 4)
            pair = pair or set(seen[seen > 0])
            wanted = wanted or max(pair)
            return int((seen == wanted).argmax() > 4)

        return act

    assert mean_return("harlow", monkey, 400) == pytest.approx(
        expected, abs=0.15 if learns else 0.9
    )


@pytest.mark.parametrize(
    "family", ["gridworld", "dark-room", "key-to-door", "semicircle", "t-maze", "harlow"]
)
def test_each_has_a_video(family):
    run = train_tiny(
        "rl2",
        family,
        steps=1,
        task_options={"length": 10, "active": True} if family == "t-maze" else {},
    )
    assert command("video", run, "--out", "v.gif")[0] == 0
    frames = iio.imread("v.gif")[:, 48:].astype(int)
    assert frames[0].std() > 5 and np.abs(frames - frames[0]).max() > 50
