"""Adam, as every agent here uses it."""

import math
from collections.abc import Iterable
from inspect import unwrap

import torch
from torch import Tensor


class AnnealedAdam(torch.optim.AdamW):
    """Its rate falls linearly to zero over the run, and its gradients are clipped."""

    # PyTorch wraps these so as to hide them from its compiler, which takes a second to import.
    add_param_group = unwrap(torch.optim.AdamW.add_param_group)
    state_dict = unwrap(torch.optim.AdamW.state_dict)
    load_state_dict = unwrap(torch.optim.AdamW.load_state_dict)
    zero_grad = unwrap(torch.optim.AdamW.zero_grad)
    step = torch.no_grad()(unwrap(torch.optim.AdamW.step))

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, max_norm: float, decay: float = 0
    ) -> None:
        super().__init__(parameters, lr, weight_decay=decay, fused=True)
        self.defaults["max_norm"] = max_norm  # an optimiser's copies keep only these

    @property
    def parameters(self) -> list[Tensor]:
        return list(self.param_groups[0]["params"])

    def annealed_step(self, progress: float) -> Tensor:
        """Apply the gradients, and return their norm before clipping, if there is any."""
        self.param_groups[0]["lr"] = self.defaults["lr"] * (1 - progress)
        limit, norm = self.defaults["max_norm"], torch.zeros(())
        if limit < math.inf:
            norm = torch.nn.utils.clip_grad_norm_(self.parameters, limit)
        self.step()
        return norm

    def descend(self, loss: Tensor, progress: float, *inputs: Tensor) -> Tensor:
        """One step on `loss`. Of all other tensors, only `inputs` get its gradient."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward(inputs=[*self.parameters, *inputs])
        return self.annealed_step(progress)


def mean_metrics(records: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.stack([r[name].detach() for r in records]).mean() for name in records[0]}
