"""The finite-horizon Gittins index of a Bernoulli arm (Bradt, Johnson and Karlin 1956).

It is the sure payment λ per pull at which one is indifferent between taking λ for all the pulls
left, and trying the arm with the option of switching to λ later.
"""

import functools

import numpy as np
import torch

from metarl.core.spaces import Array

PAYMENTS = 129  # the grid over λ, between whose points the index is interpolated


@functools.lru_cache(maxsize=1)
def index_table(horizon: int) -> Array:
    """[pulls left, wins, losses], under a uniform prior."""
    table = np.zeros((horizon + 1, horizon, horizon), np.float32)
    payment = torch.linspace(0, 1, PAYMENTS)
    counts = torch.arange(horizon).float()
    chance = ((1 + counts[:, None]) / (2 + counts[:, None] + counts)).unsqueeze(-1)
    # What the option to play the arm is worth above λ, as [wins, losses, λ].
    option = torch.zeros(horizon + 1, horizon + 1, PAYMENTS)
    for left in range(1, horizon + 1):
        size = horizon - left + 1  # the counts cannot have passed the pulls made
        p = chance[:size, :size]
        gain = torch.lerp(option[:size, 1:], option[1:, :size], p).add_(p).sub_(payment)
        last = (gain > 0).sum(-1, keepdim=True) - 1  # the gain falls as λ rises
        above, below = gain.gather(-1, last), gain.gather(-1, last + 1)
        root = (last + above / (above - below)) / (PAYMENTS - 1)
        table[left, :size, :size] = root.squeeze(-1).numpy()
        option = gain.clamp_(min=0)
    return table
