"""Gaussian beliefs about a task."""

from torch import Tensor
from torch.nn.functional import pad

from .distributions import Gaussian


def product_of_gaussians(precision: Tensor, weighted_mean: Tensor) -> Gaussian:
    """N(0, I) Πₙ N(μₙ, σₙ²), normalised, from Σₙ 1/σₙ² and Σₙ μₙ/σₙ²."""
    return Gaussian(weighted_mean / (1 + precision), -0.5 * precision.log1p())


def kl_from_prior(belief: Gaussian) -> Tensor:
    """KL(q ‖ N(0, I))."""
    zero = belief.mean.new_zeros(())
    return belief.kl(Gaussian(zero, zero))


def kl_chain(beliefs: Gaussian) -> Tensor:
    """KL(q_t ‖ q_{t−1}) for [..., time, latent] beliefs, where q_{−1} is N(0, I)."""
    earlier = (pad(parameter[..., :-1, :], (0, 0, 1, 0)) for parameter in beliefs.parameters)
    return beliefs.kl(Gaussian(*earlier))
