"""Adam, as every agent here uses it."""

from collections.abc import Iterable

import torch
from torch import Tensor


class AnnealedAdam(torch.optim.Adam):
    """Its rate falls linearly to zero over the run, and its gradients are clipped."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, max_norm: float) -> None:
        super().__init__(parameters, lr, fused=True)
        self.max_norm = max_norm

    def descend(self, progress: float) -> Tensor:
        """Apply the accumulated gradients, clear them, and return their norm before clipping."""
        (group,) = self.param_groups
        group["lr"] = self.defaults["lr"] * (1 - progress)
        norm = torch.nn.utils.clip_grad_norm_(group["params"], self.max_norm)
        self.step()
        self.zero_grad()
        return norm


def mean_metrics(records: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.stack([r[name].detach() for r in records]).mean() for name in records[0]}
