"""POPGym's bandit, with arms that stay the same from one episode to the next."""

import gymnasium
import numpy as np
from popgym.envs.multiarmed_bandit import MultiarmedBandit

import metarl


class KeepArms(gymnasium.Wrapper):
    """A fixed seed would keep the arms too, but would also repeat each pull's luck."""

    def __init__(self, task):
        super().__init__(MultiarmedBandit(num_bandits=5, episode_length=20))
        self.arms = np.array(task["arms"])

    def reset(self, **settings):
        observation, _ = self.env.reset(**settings)
        self.unwrapped.bandits = self.arms
        return observation, {}


tasks = metarl.GymTasks(lambda rng: {"arms": rng.random(5).tolist()}, KeepArms, horizon=20)
