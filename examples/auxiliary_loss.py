"""An auxiliary loss for RL²: from its memory and its action, predict the reward that follows.

metarl train examples.auxiliary_loss:PredictsReward examples.thermostat:Thermostat
"""

import torch

from metarl.agents.memory import Rl2
from metarl.agents.networks import Mlp


class PredictsReward(Rl2):
    def __init__(self, config, problem):
        super().__init__(config, problem)
        # Any module that is added here is trained and saved with the rest.
        self.reward_model = Mlp([self.policy.memory_size + problem.action_size, 32, 1])

    def auxiliary_loss(self, chunks, memory):
        """A loss for each [chunk, time] step. `memory` is [chunk, time, unit]."""
        predicted = self.reward_model(torch.cat([memory, chunks.action], dim=-1)).squeeze(-1)
        return 0.5 * (predicted - chunks.reward).square()
