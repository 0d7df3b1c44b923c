"""A memory of one's own for RL²: the running mean of embedded steps, which never fades.

metarl train rl2 bandit --agent.memory-module examples.own_memory:RunningMean
"""

import torch
from torch import nn

from metarl.agents.networks import Memory


class RunningMean(Memory):
    """It is told how many inputs a step has, and the width that `--agent.memory` asks for."""

    def __init__(self, inputs, width):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(inputs, width), nn.Tanh())
        self.width = width

    def initial_state(self, rows):
        return {"total": torch.zeros(rows, self.width), "count": torch.zeros(rows, 1)}

    def forward(self, inputs, state):
        """From [row, time, input] to [row, time, width], and the state after the last step."""
        total = state["total"].unsqueeze(1) + self.embed(inputs).cumsum(1)
        count = state["count"].unsqueeze(1) + torch.ones_like(inputs[..., :1]).cumsum(1)
        return total / count, {"total": total[:, -1], "count": count[:, -1]}
