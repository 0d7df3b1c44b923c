"""Times one peer, for speed.py: python speed_peers.py FUNCTION ARGUMENT...

Simulators are stepped with random actions and no policy. This file does not import metarl, since
it runs in the peers' own environment.
"""

import json
import os
import sys
import time
from importlib.resources import files

import numpy as np

SECONDS = float(os.environ.get("SECONDS_TIMED", 2))
CORES = len(os.sched_getaffinity(0))
rng = np.random.default_rng(0)


def rate(step, steps_per_call):
    step()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        step()
        calls += 1
    return calls * steps_per_call / (time.perf_counter() - start)


def vector_rate(envs):
    envs.reset(seed=0)
    speed = rate(lambda: envs.step(rng.uniform(-1, 1, envs.action_space.shape)), envs.num_envs)
    envs.close()
    return speed


def gymnasium_vector(name, mode, count):
    import gymnasium

    return vector_rate(gymnasium.make_vec(name, int(count), vectorization_mode=mode))


def metaworld_vector(mode):
    import gymnasium
    import metaworld  # noqa: F401

    envs = gymnasium.make_vec(
        "Meta-World/ML10-train", vector_strategy=mode, meta_batch_size=10, seed=0
    )
    envs.call("sample_tasks")
    return vector_rate(envs)


def envpool_rate(name, count, batch):
    """With `batch` below `count`, the pool works ahead while Python handles its last answer."""
    import envpool

    count, batch = int(count), int(batch)
    pool = envpool.make_gymnasium(name, num_envs=count, batch_size=batch, num_threads=CORES)
    shape = (batch, *pool.action_space.shape)
    pool.async_reset()

    def step():
        rows = pool.recv()[-1]["env_id"]
        pool.send(rng.uniform(-1, 1, shape).astype(pool.action_space.dtype), rows)

    return step, batch


def envpool_one(name, count, batch):
    return rate(*envpool_rate(name, count, batch))


def envpool_ml10(count, batch):
    """One whole episode of each training class."""
    from metaworld.env_dict import ML10_V3

    steps, seconds = 0, 0
    for name in ML10_V3["train"]:
        title = name.removesuffix("-v3").title().replace("-", "")
        step, size = envpool_rate(f"MetaWorld/{title}-v3", count, batch)
        step()
        start = time.perf_counter()
        for _ in range(500 * int(count) // size):
            step()
            steps += size
        seconds += time.perf_counter() - start
    return steps / seconds


def physics(file, substeps, episode):
    """MuJoCo alone on one core, times the cores. `episode` is about as long as a random one."""
    import mujoco

    model = mujoco.MjModel.from_xml_path(str(files("gymnasium") / "envs/mujoco/assets" / file))
    data, substeps = mujoco.MjData(model), int(substeps)

    def play():
        mujoco.mj_resetData(model, data)
        for action in rng.uniform(-1, 1, (int(episode), model.nu)):
            data.ctrl = action
            mujoco.mj_step(model, data, substeps)

    return CORES * rate(play, int(episode))


def learn(model, steps):
    """Its speed over a few batches or, with `steps`, over a whole run."""
    batch = model.n_envs * model.n_steps
    if not steps:
        return rate(lambda: model.learn(batch), batch)
    start = time.perf_counter()
    model.learn(int(steps))
    return model.num_timesteps / (time.perf_counter() - start)


def recurrent_ppo(threads, steps=None):
    """sb3-contrib on the same work as ours, with the bandit as one array environment."""
    import torch
    from gymnasium.spaces import Box, Discrete
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.vec_env import VecEnv

    trials, arms, pulls = 512, 5, 100

    class Bandits(VecEnv):
        def reset(self):
            self.means, self.time = rng.random((trials, arms)), 0
            return np.zeros((trials, arms + 2), np.float32)

        def step_async(self, actions):
            self.actions = actions

        def step_wait(self):
            reward = rng.random(trials) < self.means[np.arange(trials), self.actions]
            self.time += 1
            seen = np.c_[np.eye(arms)[self.actions], reward, np.full(trials, self.time / pulls)]
            done = self.time == pulls
            seen = self.reset() if done else seen.astype(np.float32)
            return seen, reward.astype(np.float32), np.full(trials, done), [{}] * trials

        def get_attr(self, name, indices=None):
            return [None] * trials

        close = set_attr = env_method = env_is_wrapped = get_attr

    torch.set_num_threads(int(threads))
    network = {
        "lstm_hidden_size": 48,
        "net_arch": [],
        "shared_lstm": True,
        "enable_critic_lstm": False,
    }
    envs = Bandits(trials, Box(0, 1, (arms + 2,)), Discrete(arms))
    model = RecurrentPPO(
        "MlpLstmPolicy", envs, n_steps=pulls, batch_size=12_800, n_epochs=1, policy_kwargs=network
    )
    return learn(model, steps)


def recurrent_ppo_pendulums(threads, steps=None):
    """sb3-contrib at `rl2`'s default settings, with two episodes on one gravity as a trial."""
    import gymnasium
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    class Trial(gymnasium.Wrapper):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,))

        def reset(self, **settings):
            self.unwrapped.g, self.episodes = rng.uniform(4, 14), 0
            return np.array([*self.env.reset(**settings)[0], 0, 0, 0], np.float32), {}

        def step(self, action):
            observation, reward, _, ended, _ = self.env.step(action)
            if ended:
                observation, self.episodes = self.env.reset()[0], self.episodes + 1
            seen = np.array([*observation, action[0], reward, ended], np.float32)
            return seen, reward, self.episodes == 2, False, {}

    torch.set_num_threads(int(threads))
    envs = DummyVecEnv([lambda: Trial(gymnasium.make("Pendulum-v1"))] * 32)
    network = {"lstm_hidden_size": 64, "net_arch": [64, 64]}
    network |= {"shared_lstm": True, "enable_critic_lstm": False}
    model = RecurrentPPO(
        "MlpLstmPolicy", envs, n_steps=400, batch_size=2134, n_epochs=4, policy_kwargs=network
    )
    return learn(model, steps)


def higher_sinusoid(threads):
    """Tasks per second of second-order MAML, as a loop over 25 tasks of 10 + 10 points."""
    import higher
    import torch
    from torch import nn

    torch.set_num_threads(int(threads))
    layers = [nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 1)]
    network, error = nn.Sequential(*layers), nn.MSELoss()
    inner, outer = (
        torch.optim.SGD(network.parameters(), 0.01),
        torch.optim.Adam(network.parameters()),
    )

    def update():
        x = torch.empty(25, 20, 1).uniform_(-5, 5)
        y = torch.empty(25, 1, 1).uniform_(0.1, 5) * torch.sin(x - np.pi * torch.rand(25, 1, 1))
        outer.zero_grad()
        for inputs, values in zip(x, y, strict=True):
            with higher.innerloop_ctx(network, inner, copy_initial_weights=False) as (model, sgd):
                sgd.step(error(model(inputs[:10]), values[:10]))
                (error(model(inputs[10:]), values[10:]) / 25).backward()
        outer.step()

    return rate(update, 25)


if __name__ == "__main__":
    print(json.dumps({"speed": globals()[sys.argv[1]](*sys.argv[2:])}))
