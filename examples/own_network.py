"""A network of one's own for few-shot regression.

metarl train maml sinusoid --agent.network examples.own_network:network
"""

from torch import nn


def network():
    return nn.Sequential(
        nn.Linear(1, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 1)
    )
