"""What the few-shot learners share: Adam on a loss over tasks, a few tasks at a time."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from metarl.core.errors import UsageError
from metarl.core.learner import Metrics
from metarl.core.options import Count, Natural, Positive, Range, option
from metarl.core.problem import Problem
from metarl.few_shot import Examples, FewShotLearner

from ..compute import parallel
from ..maths.adam import AnnealedAdam
from .networks import EncoderConfig, shifted


@dataclass(frozen=True)
class SupervisedConfig(EncoderConfig):
    tasks_per_batch: Count = option(8, "tasks in each update", Range(1 / 4, 2, relative=True))
    shift: Natural = option(
        0, "training images are moved at random by up to this many pixels", (0, 1, 2, 4)
    )
    lr: Positive = option(2e-3, "Adam's rate, annealed to zero", Range(1 / 4, 6, relative=True))
    max_gradient_norm: Positive = option(10.0, "longer gradients are scaled down to this")


class Supervised[ConfigT: SupervisedConfig](FewShotLearner[ConfigT]):
    """Subclasses build their modules, and say what the loss and the outputs are."""

    weights_per_task = 0
    network_options = (
        "hidden",
        "pooling",
        "network",
        "learn_inner_lr",
        "controller",
        "slot_size",
        "heads",
    )

    def __init__(self, config: ConfigT, problem: Problem) -> None:
        super().__init__(config, problem)
        self.tasks_per_batch = config.tasks_per_batch
        self.input_shape = tuple(problem.observation_space.shape or ())
        if len(self.input_shape) != 3 and (config.shift or not config.pooling):
            raise UsageError("agent.shift and agent.pooling need tasks of images")
        # A user's network may draw random numbers or keep statistics, which threads would race for.
        self.threaded = not config.network

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        return {} if problem.discrete else {"hidden": (40, 40), "tasks_per_batch": 100}

    def configure_optimisers(self) -> None:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if not trained:
            raise UsageError("agent.network has no weights to train")
        self.optimiser = AnnealedAdam(trained, self.config.lr, self.config.max_gradient_norm)

    @abstractmethod
    def loss(self, examples: Examples) -> Tensor:
        """[task], to be minimised."""

    @abstractmethod
    def outputs(self, examples: Examples, stages: int) -> Tensor:
        """`predict`, for a few tasks."""

    def train_step(self, examples: Examples, progress: float) -> Metrics:
        if pixels := self.config.shift:
            support, query = (shifted(x, pixels) for x in (examples.support_x, examples.query_x))
            examples = replace(examples, support_x=support, query_x=query)

        def loss_of(piece: Examples) -> tuple[Tensor, Tensor]:
            share = self.loss(piece).sum() / len(examples)
            return share, share.detach()

        self.train()
        pieces, parameters = self.pieces(examples), self.optimiser.parameters
        shares = parallel.accumulate_gradients(loss_of, pieces, parameters, self.threaded)
        return {
            "loss": torch.stack(shares).sum(),
            "gradient_norm": self.optimiser.annealed_step(progress),
        }

    @torch.no_grad()
    def predict(self, examples: Examples, stages: int) -> Tensor:
        self.eval()
        outputs = partial(self.outputs, stages=stages)
        parts = parallel.each(outputs, self.pieces(examples), self.device, self.threaded)
        return torch.cat(list(parts))

    def pieces(self, examples: Examples) -> list[Examples]:
        count = examples.support_x.shape[1] + examples.query_x.shape[1]
        activations = count * math.prod(self.input_shape[1:]) * max(self.config.hidden, default=1)
        size = activations // 4 + self.weights_per_task
        return [examples[part] for part in parallel.pieces(len(examples), size, self.device)]


def require_one_stage(stages: int) -> None:
    if stages > 1:
        raise UsageError(f"stages cannot be {stages}: this learner takes no gradient steps")
