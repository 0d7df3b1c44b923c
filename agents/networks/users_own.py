"""Modules that a user names as `module:attribute`."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from metarl.core.errors import UsageError, located
from metarl.run import registry


def users_module(option: str, name: str, *sizes: int) -> nn.Module:
    """A copy of the module, or what a class or function makes of `sizes`."""
    found: Any = registry.find(name, "network", {}, "")
    try:
        module = _copy_of(found) if isinstance(found, nn.Module) else found(*sizes)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{option}: {name} cannot be made: {located(error)}") from error
    if not isinstance(module, nn.Module):
        raise UsageError(f"{option}: {name} is not a torch.nn.Module, and does not make one")
    return module


def _copy_of(module: nn.Module) -> nn.Module:
    """`weight_norm` and `spectral_norm` leave computed weights, which `deepcopy` refuses."""
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    computed = [value for value in attributes if isinstance(value, Tensor) and not value.is_leaf]
    return copy.deepcopy(module, {id(weight): weight.detach().clone() for weight in computed})


@torch.no_grad()
def output_size(module: nn.Module, shape: tuple[int, ...], option: str = "agent.network") -> int:
    """Found by trying it, which also gives lazy layers their weights."""
    try:
        output = module.eval()(torch.zeros(2, *shape))
    except (RuntimeError, ValueError, TypeError) as error:
        raise UsageError(
            f"{option} cannot take inputs of {list(shape)}: {located(error)}"
        ) from None
    if not isinstance(output, Tensor) or output.dim() != 2:
        raise UsageError(f"{option} must return one tensor, [example, output]")
    return output.shape[1]


def without_noise(module: nn.Module) -> None:
    """Switch off dropout and batch statistics, so that a step is learned as it was played."""
    for layer in module.eval().modules():
        if isinstance(layer, nn.RNNBase):  # cuDNN differentiates these only in training mode
            layer.train().dropout = 0.0
