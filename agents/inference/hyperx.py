"""HyperX (Zintgraf et al. 2021): two bonuses that make VariBAD explore while it trains.

novelty   ‖f(s, belief) − g(s, belief)‖²     g is a fixed random network, and f learns to copy it
surprise  the decoders' error on the step
"""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor, nn

from metarl.core.options import NonNegative, option

from ..maths.adam import AnnealedAdam
from ..networks import Mlp
from ..returns import masked_mean

UPDATE_STEPS = 2000


@dataclass(frozen=True)
class HyperXConfig:
    novelty_bonus: NonNegative = option(0.0, "HyperX: weight of novel pairs of state and belief")
    surprise_bonus: NonNegative = option(0.0, "HyperX: weight of the decoders' error")


class HyperX(nn.Module):
    def __init__(self, config: HyperXConfig, features: int) -> None:
        super().__init__()
        self.config = config
        if config.novelty_bonus:
            sizes = [features, 128, 128, 64]
            self.fixed = Mlp(sizes, output_gain=10, activation="relu").requires_grad_(False)
            self.copy = Mlp(sizes, activation="relu")
            self.optimiser = AnnealedAdam(self.copy.parameters(), lr=1e-3, max_norm=1.0)

    def novelty(self, features: Tensor) -> Tensor:
        error: Tensor = self.copy(features) - self.fixed(features)
        return error.square().mean(-1)

    def bonus(self, features: Tensor, surprise: Tensor, mask: Tensor, progress: float) -> Tensor:
        """[trial, time]. Each term has a mean square of 1 before its weight, which fades to 0."""

        def unit(value: Tensor) -> Tensor:
            return value / masked_mean(value.square(), mask).sqrt().clamp(min=1e-12)

        bonus = self.config.surprise_bonus * unit(surprise)
        if self.config.novelty_bonus:
            bonus += self.config.novelty_bonus * unit(self.novelty(features))
        return (1 - progress) * bonus * mask

    def update(self, features: Tensor, mask: Tensor, rng: Generator) -> dict[str, Tensor]:
        if not self.config.novelty_bonus:
            return {}
        rows = torch.from_numpy(rng.integers(len(mask), size=UPDATE_STEPS)).to(mask.device)
        loss = masked_mean(self.novelty(features[rows]), mask[rows])
        self.optimiser.descend(loss, progress=0)
        return {"novelty": loss.detach()}
