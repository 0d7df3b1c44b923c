"""Adam, as every agent here uses it."""

from collections.abc import Iterable

import torch
from torch import Tensor


class AnnealedAdam(torch.optim.AdamW):
    """Its rate falls linearly to zero over the run, and its gradients are clipped."""

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, max_norm: float, decay: float = 0
    ) -> None:
        super().__init__(parameters, lr, weight_decay=decay, fused=True)
        self.defaults["max_norm"] = max_norm  # an optimiser's copies keep only these

    @property
    def parameters(self) -> list[Tensor]:
        return list(self.param_groups[0]["params"])

    def annealed_step(self, progress: float) -> Tensor:
        """Apply the gradients, and return their norm before clipping."""
        self.param_groups[0]["lr"] = self.defaults["lr"] * (1 - progress)
        limit = self.defaults["max_norm"]
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, limit)
        self.step()
        return norm


def mean_metrics(records: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.stack([r[name].detach() for r in records]).mean() for name in records[0]}
