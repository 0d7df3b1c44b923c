"""The linear value baseline of Duan et al. 2016 (rllab), fitted to each task apart."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..compute import parallel

RIDGE = 1e-6
WIDEST = 512  # the fit's cost is cubic in the observation's size, so wider ones are sketched


def sketch(observation: Tensor) -> Tensor:
    """A few fixed random projections of it: too few to fit the noise in a task's returns."""
    _, episodes, steps, size = observation.shape
    count = min(max(episodes * steps // 16, 1), 64)
    return observation @ torch.randn(size, count, generator=torch.Generator().manual_seed(0))


def linear_baseline(observation: Tensor, target: Tensor, mask: Tensor, horizon: int) -> Tensor:
    """Predict `target` [task, episode, time] from s, s², t, t² and t³.

    `observation` and the result have one more step, the one after the last.
    """
    parts = parallel.each(
        lambda tasks: _fit(observation[tasks], target[tasks], mask[tasks], horizon),
        parallel.pieces(len(mask), 4 * observation[0].numel(), observation.device),
        observation.device,
    )
    return torch.cat(list(parts))


def _fit(observation: Tensor, target: Tensor, mask: Tensor, horizon: int) -> Tensor:
    tasks, episodes, steps, _ = observation.shape
    weight = pad(mask, (0, 1)).flatten(1).double().unsqueeze(1)  # [task, 1, step]
    weight /= weight.sum(-1, keepdim=True).clamp(min=1)
    target = pad(target, (0, 1)).flatten(1).double().unsqueeze(1)
    time = (torch.arange(steps).repeat(episodes) / horizon) ** torch.arange(1, 4).unsqueeze(1)
    state = observation.flatten(1, 2).mT.to(torch.float64, memory_format=torch.contiguous_format)
    state = state - state @ weight.mT
    features = torch.cat([state, state * state, time.expand(tasks, -1, -1)], dim=1)
    features -= features @ weight.mT  # [task, feature, step]

    # With features of unit variance, one small ridge copes with any scale, with constant and
    # duplicate features, and with fewer steps than features.
    weighted = features * weight
    covariance = weighted @ features.mT
    variance = covariance.diagonal(dim1=1, dim2=2).unsqueeze(-1)
    scale = variance.rsqrt().where(variance > 1e-24, 0)
    correlation = scale * covariance * scale.mT + RIDGE * torch.eye(features.shape[1])
    coefficients = scale * torch.linalg.solve(correlation, scale * (weighted @ target.mT))
    prediction: Tensor = coefficients.mT @ features + target @ weight.mT
    return prediction.view(tasks, episodes, steps).to(observation.dtype)
