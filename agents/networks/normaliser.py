"""Running mean and variance, so that no default depends on the scale of its inputs."""

import torch
from torch import Tensor, nn

CLIP = 10.0


class Normaliser(nn.Module):
    """Changes only in `update`, which agents call between batches: never while evaluating."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor  # the same in single precision, ready for use
    scale: Tensor

    def __init__(self, size: int, unchanged: slice = slice(0)) -> None:
        """`unchanged` columns, such as a mask's flags, pass through as they are."""
        super().__init__()
        self.unchanged = unchanged
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, value: Tensor) -> Tensor:
        return (value - self.shift).div_(self.scale).clamp_(-CLIP, CLIP)

    def in_use(self) -> Tensor:
        """[shift or scale, size]."""
        return torch.stack([self.shift, self.scale])

    def use(self, statistics: Tensor) -> None:
        self.shift.copy_(statistics[0])
        self.scale.copy_(statistics[1])

    def again(self, normalised: Tensor, statistics: Tensor) -> Tensor:
        """Values that were normalised by other `statistics`, as they are normalised now."""
        return self.forward(torch.addcmul(statistics[0], normalised, statistics[1]))

    @torch.no_grad()
    def update(self, value: Tensor, mask: Tensor) -> None:
        """Pool the entries of `value` [..., size] that `mask` selects (Chan et al. 1979).

        `mask` is [...], or [..., size] where each column has a count of its own.
        """
        value, mask = value.flatten(0, -2), mask.reshape(-1, self.count.numel()) > 0
        added = mask.sum(0).view_as(self.count)
        divisor = added.clamp(min=1)
        mean = value.where(mask, 0).sum(0) / divisor
        centred = (value - mean).where(mask, 0)
        residual = centred.sum(0).double() / divisor  # what single precision missed
        variance = (centred.square().sum(0).double() / divisor - residual.square()).clamp(min=0)
        # The batch may be on the CPU while the statistics are not.
        mean, variance = torch.stack([mean + residual, variance]).to(self.mean.device)
        gap = mean - self.mean

        self.count += added
        share = added / self.count.clamp(min=1)
        self.mean += share * gap
        self.variance += share * (variance - self.variance) + share * (1 - share) * gap.square()
        self.shift.copy_(self.mean)
        # An input that has never varied, beyond rounding, is left at its own scale.
        std = self.variance.sqrt()
        self.scale.copy_(std.where(std > 1e-6 * self.mean.abs() + 1e-12, 1))
        self.shift[self.unchanged], self.scale[self.unchanged] = 0, 1
