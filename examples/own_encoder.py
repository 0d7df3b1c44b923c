"""An encoder of one's own for RL²: a layer-normalised residual block before the memory.

metarl train rl2 examples.thermostat:Thermostat --agent.encoder-module examples.own_encoder:Residual
"""

from torch import nn


class Residual(nn.Module):
    """From [row, input] to [row, 32]. It is told how many inputs a step has."""

    def __init__(self, inputs):
        super().__init__()
        self.embed = nn.Linear(inputs, 32)
        self.block = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 32), nn.GELU())

    def forward(self, inputs):
        embedded = self.embed(inputs)
        return embedded + self.block(embedded)
