"""Any `torch.nn.Module`, run with each task's own weights."""

import copy
import threading
import warnings

import torch
from torch import Tensor, nn
from torch.func import functional_call, replace_all_batch_norm_modules_, vmap

from ..inner_loop import Weights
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
        output: Tensor = functional_call(network, weights, (x,))
        return output

    def can_vectorise(self, shape: Shape) -> bool:
        """Recurrent layers, and code that branches on values, have to go task by task."""
        try:
            with warnings.catch_warnings(action="error"):
                vmap(self.one_task, randomness="different")(
                    self.weights(2), torch.ones(2, 2, *shape)
                )
        except (RuntimeError, Warning):
            return False
        return True
