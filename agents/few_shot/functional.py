"""Any `torch.nn.Module`, run with each task's own weights."""

import copy
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, replace_all_batch_norm_modules_, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from ..maths.inner_step import Weights
from .networks import Shape


class TaskNetwork(nn.Module):
    def __init__(self, network: nn.Module, shape: Shape, threaded: bool) -> None:
        super().__init__()
        # Running statistics would mix tasks, whose weights differ.
        self.network = replace_all_batch_norm_modules_(network)
        layers = network.modules()
        self.has_batch_norm = any(isinstance(x, nn.modules.batchnorm._BatchNorm) for x in layers)
        self.threaded = threaded
        self.copies: dict[int, nn.Module] = {}
        # Every place that holds a weight, once each, with the name that the weight goes by.
        names = {weight: name for name, weight in network.named_parameters()}
        self.places = {
            place: names[weight]
            for path, layer in network.named_modules()
            for place, weight in layer.named_parameters(path, recurse=False, remove_duplicate=False)
            if weight.requires_grad
        }
        # Convolutions gain nothing from one product over all tasks, on a CPU.
        self.vectorised = len(shape) < 3 and self.can_vectorise(shape)

    def weights(self, tasks: int) -> Weights:
        """Views with a task axis, so that one backward pass gives each task its own gradient."""
        named = self.network.named_parameters()
        return {name: w.expand(tasks, *w.shape) for name, w in named if w.requires_grad}

    def forward(self, weights: Weights, x: Tensor) -> Tensor:
        """From [task, example, *input] to [task, example, output]."""
        if self.vectorised:
            return vmap(self.one_task, randomness="different")(weights, x)
        tasks = zip(*(weight.unbind() for weight in weights.values()), strict=True)
        owned = (dict(zip(weights, values, strict=True)) for values in tasks)
        return torch.stack(list(map(self.one_task, owned, x)))

    def one_task(self, weights: Weights, x: Tensor) -> Tensor:
        network, thread = self.network, threading.get_ident()
        if self.threaded:  # functional_call swaps a module's weights while it runs
            if thread not in self.copies:
                self.copies[thread] = copy.deepcopy(network)
            network = self.copies[thread]
        placed = {place: weights[name] for place, name in self.places.items()}
        # Left to tie weights itself, it would swap a layer with two names twice, and not back.
        with nullcontext() if self.threaded else twice_differentiable(network):
            output: Tensor = functional_call(network, placed, (x,), tie_weights=False)
        return output

    def can_vectorise(self, shape: Shape) -> bool:
        """Recurrent layers, and code that branches on values, have to go task by task."""
        if self._changes_itself(shape):
            return False
        try:
            with warnings.catch_warnings(action="error"):
                vmap(self.one_task, randomness="different")(
                    self.weights(2), torch.ones(2, 2, *shape)
                )
        except (RuntimeError, Warning):
            return False
        return True

    @torch.no_grad()
    def _changes_itself(self, shape: Shape) -> bool:
        """As `spectral_norm` does in training, when it refines its buffers."""
        if not (buffers := list(self.network.buffers())):
            return False
        before = [buffer._version for buffer in buffers]
        self.network.train()(torch.ones(2, *shape))
        self.network.eval()
        return before != [buffer._version for buffer in self.network.buffers()]


class _PlainWeightNorm(TorchFunctionMode):
    """PyTorch's fused kernel takes the norm for a constant in its second derivative."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch._weight_norm:
            return func(*args, **kwargs or {})
        direction, length, dim = args
        return direction * (length / torch.norm_except_dim(direction, 2, dim))


@contextmanager
def twice_differentiable(network: nn.Module) -> Iterator[None]:
    """Fused attention and cuDNN's recurrent layers have no second derivative.

    Outside training mode, they have no first one either.
    """
    mha, cudnn = torch.backends.mha, torch.backends.cudnn
    fast_path, with_cudnn = mha.get_fastpath_enabled(), cudnn.enabled
    mha.set_fastpath_enabled(False)
    cudnn.enabled = with_cudnn and not any(isinstance(x, nn.RNNBase) for x in network.modules())
    try:
        with sdpa_kernel(SDPBackend.MATH), _PlainWeightNorm():
            yield
    finally:
        mha.set_fastpath_enabled(fast_path)
        cudnn.enabled = with_cudnn
