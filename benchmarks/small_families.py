"""Twelve small families that have no preset, written as a user would write them.

Each environment's `expert` knows the task and plays it perfectly, which measures the optimum.
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import metarl

MOVES = [(0, 1), (1, 0), (0, -1), (-1, 0), (0, 0)]


def box(size, bound=1.0):
    return Box(-bound, bound, (size,), np.float64)


def clipped(value, bound=1.0):
    return min(max(value, -bound), bound)


class Small(gymnasium.Env):
    """Subclasses define `draw`, `start`, `move`, `seen` and `expert`."""

    over = False

    def __init__(self, task):
        vars(self).update(task)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.over = 0, False
        self.start()
        return self.seen(), {}

    def step(self, action):
        self.time += 1
        reward = self.move(action.tolist())
        return self.seen(), reward, self.over, False, {}

    def start(self):
        self.x = self.y = 0

    @classmethod
    def tasks(cls):
        return metarl.GymTasks(cls.draw, cls, cls.horizon, name=cls.__name__.lower())


class Levers(Small):
    """One of four levers pays 1 nine times in ten, and the others one time in ten."""

    horizon, observation_space, action_space = 5, box(1), Discrete(4)

    @staticmethod
    def draw(rng):
        return {"best": int(rng.integers(4))}

    def move(self, lever):
        return float(self.np_random.random() < (0.9 if lever == self.best else 0.1))

    def seen(self):
        return np.zeros(1)

    def expert(self):
        return self.best


class Room(Small):
    """A hidden cell of a 5×5 room pays 1 for each step on it."""

    horizon, observation_space, action_space = 15, box(2, 4), Discrete(5)

    @staticmethod
    def draw(rng):
        return {"goal": divmod(int(rng.integers(1, 25)), 5)}

    def move(self, action):
        right, up = MOVES[action]
        self.x, self.y = min(max(self.x + right, 0), 4), min(max(self.y + up, 0), 4)
        return float((self.x, self.y) == self.goal)

    def seen(self):
        return np.array([self.x, self.y], float)

    def expert(self):
        return 1 if self.x < self.goal[0] else 0 if self.y < self.goal[1] else 4


class Doors(Small):
    """The first action picks one of two doors. The last step pays 1 if it was the right one."""

    horizon, observation_space, action_space = 100, box(2), Discrete(2)

    @staticmethod
    def draw(rng):
        return {"paying": int(rng.integers(2))}

    def move(self, action):
        if self.time == 1:
            self.door = action
        return float(self.time == self.horizon and self.door == self.paying)

    def seen(self):
        return np.array([self.time == 0, self.time / self.horizon])

    def expert(self):
        return self.paying


class Reach(Small):
    """Each step costs the distance to a hidden point in the plane."""

    horizon, observation_space, action_space = 40, box(2, 4), box(2)

    @staticmethod
    def draw(rng):
        return {"goal": rng.uniform(-1, 1, 2).tolist()}

    def move(self, action):
        self.x, self.y = self.x + 0.1 * action[0], self.y + 0.1 * action[1]
        return -(((self.x - self.goal[0]) ** 2 + (self.y - self.goal[1]) ** 2) ** 0.5)

    def seen(self):
        return np.array([self.x, self.y], float)

    def expert(self):
        return (10 * (self.goal - self.seen())).clip(-1, 1)


class Spot(Small):
    """A hidden stretch of a line pays 1 for each step on it."""

    horizon, observation_space, action_space = 50, box(1), box(1)

    @staticmethod
    def draw(rng):
        return {"spot": rng.choice([-1, 1]).item() * rng.uniform(0.3, 0.9)}

    def move(self, action):
        self.x = clipped(self.x + 0.1 * action[0])
        return float(abs(self.x - self.spot) < 0.1)

    def seen(self):
        return np.array([self.x], float)

    def expert(self):
        return [clipped(10 * (self.spot - self.x))]


class Cruise(Small):
    """Each step costs the gap between a car's speed and a hidden limit."""

    horizon, observation_space, action_space = 500, box(1, 2), box(1)

    @staticmethod
    def draw(rng):
        return {"limit": rng.uniform(-1, 1)}

    def move(self, action):
        self.x = 0.95 * self.x + 0.1 * action[0]
        return -abs(self.x - self.limit)

    def seen(self):
        return np.array([self.x], float)

    def expert(self):
        return [clipped(10 * (self.limit - 0.95 * self.x))]


class Dial(Small):
    """Each step costs the squared gap between the action and a hidden setting."""

    horizon, observation_space, action_space = 5, box(1), box(1)

    @staticmethod
    def draw(rng):
        return {"setting": rng.uniform(-0.8, 0.8)}

    def move(self, action):
        return -((action[0] - self.setting) ** 2)

    def seen(self):
        return np.zeros(1)

    def expert(self):
        return [self.setting]


class Lock(Small):
    """Three hidden digits in a row open a lock, which pays 1 and ends the episode.

    A wrong digit starts it over, and each step costs 0.05.
    """

    horizon, observation_space, action_space = 20, Discrete(4), Discrete(3)

    @staticmethod
    def draw(rng):
        return {"code": rng.integers(3, size=3).tolist()}

    def move(self, digit):
        self.x = self.x + 1 if digit == self.code[self.x] else 0
        self.over = self.x == 3
        return self.over - 0.05

    def seen(self):
        return self.x

    def expert(self):
        return self.code[self.x]


class Ring(Small):
    """A hidden cell of a ring of 16 pays 1 for each step on it."""

    horizon, observation_space, action_space = 20, Discrete(16), Discrete(3)

    @staticmethod
    def draw(rng):
        return {"cell": int(rng.integers(1, 16))}

    def move(self, action):
        self.x = (self.x + action - 1) % 16
        return float(self.x == self.cell)

    def seen(self):
        return self.x

    def expert(self):
        return 1 if self.x == self.cell else 2 if self.cell <= 8 else 0


class Scrambled(Small):
    """Each step costs the distance to the centre of a grid. The controls are secretly turned."""

    horizon, observation_space, action_space = 30, box(2, 6), Discrete(5)

    @staticmethod
    def draw(rng):
        return {"turns": int(rng.integers(4))}

    def start(self):
        self.x, self.y = self.np_random.integers(-6, 7, 2).tolist()

    def move(self, action):
        right, up = MOVES[(action + self.turns) % 4 if action < 4 else 4]
        self.x, self.y = clipped(self.x + right, 6), clipped(self.y + up, 6)
        return -float(abs(self.x) + abs(self.y))

    def seen(self):
        return np.array([self.x, self.y], float)

    def expert(self):
        if self.x == self.y == 0:
            return 4
        return ((1 if self.x < 0 else 3 if self.x else 0 if self.y < 0 else 2) - self.turns) % 4


class Wind(Small):
    """Each step costs the distance from home along both axes, in a hidden wind."""

    horizon, observation_space, action_space = 200, box(2, 2), box(2)

    @staticmethod
    def draw(rng):
        return {"wind": rng.uniform(-0.7, 0.7, 2).tolist()}

    def start(self):
        self.x, self.y = self.np_random.uniform(-1, 1, 2).tolist()

    def move(self, action):
        self.x = clipped(self.x + 0.1 * (action[0] + self.wind[0]), 2)
        self.y = clipped(self.y + 0.1 * (action[1] + self.wind[1]), 2)
        return -abs(self.x) - abs(self.y)

    def seen(self):
        return np.array([self.x, self.y], float)

    def expert(self):
        return (-10 * self.seen() - self.wind).clip(-1, 1)


class Ends(Small):
    """One end of a corridor pays 1 for each step there. Both are 20 full steps from the start."""

    horizon, observation_space, action_space = 400, box(1, 21), box(1)

    @staticmethod
    def draw(rng):
        return {"side": rng.choice([-1, 1]).item()}

    def move(self, action):
        self.x = clipped(self.x + action[0], 21)
        return float(self.x * self.side >= 20)

    def seen(self):
        return np.array([self.x], float)

    def expert(self):
        return [float(self.side)]


TUNING = [Levers, Room, Doors, Reach, Spot, Cruise]  # the defaults are chosen on these alone
HELD_OUT = [Dial, Lock, Ring, Scrambled, Wind, Ends]


def optimum(family, tasks):
    """The expert's mean return."""
    total = 0.0
    for seed, task in enumerate(tasks):
        env = family(task)
        env.reset(seed=seed)
        while env.time < family.horizon and not env.over:
            total += env.step(np.asarray(env.expert()))[1]
    return total / len(tasks)
