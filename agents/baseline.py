"""The linear value baseline of Duan et al. 2016 (rllab), fitted to each task apart."""

import torch
from torch import Tensor

RIDGE = 1e-6


def fit_baseline(observation: Tensor, target: Tensor, mask: Tensor, horizon: int) -> Tensor:
    """Predict `target` [episode, time] of one task from s, s², t, t² and t³.

    `observation` and the result have one more step, the one after the last.
    """
    episodes, steps, _ = observation.shape
    time = (torch.arange(steps) / horizon).view(1, steps, 1) ** torch.arange(1, 4)
    weight = torch.nn.functional.pad(mask, (0, 1)).flatten().double()
    weight /= weight.sum().clamp(min=1)
    state = observation.flatten(0, 1).double()
    state = state - weight @ state
    features = torch.cat([state, state * state, time.repeat(episodes, 1, 1).flatten(0, 1)], dim=1)
    features -= weight @ features
    target = torch.nn.functional.pad(target, (0, 1)).flatten().double()

    # With columns of unit variance, one small ridge copes with any scale, with constant and
    # duplicate columns, and with fewer rows than features.
    weighted = features.T * weight
    covariance = weighted @ features
    variance = covariance.diagonal()
    scale = variance.rsqrt().where(variance > 1e-24, 0)
    correlation = covariance * torch.outer(scale, scale) + RIDGE * torch.eye(len(scale))
    coefficients = scale * torch.linalg.solve(correlation, scale * (weighted @ target))
    prediction: Tensor = features @ coefficients + weight @ target
    return prediction.view(episodes, steps).to(observation.dtype)
