"""Learners that fine-tune on the support set, and differ in how they train the initial weights.

θ′ = θ − α ∇ L_support(θ)
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from metarl.core.errors import UsageError
from metarl.core.options import Count, Natural, Positive, Range, option
from metarl.core.problem import Problem
from metarl.few_shot import Examples, losses

from ..maths.inner_step import Weights, gradient_step
from ..networks.users_own import output_size
from .base import Supervised, SupervisedConfig
from .functional import TaskNetwork
from .networks import encoder, with_head


@dataclass(frozen=True)
class FineTuningConfig(SupervisedConfig):
    inner_lr: Positive = option(
        0.1, "size of a gradient step on a task, α", Range(1 / 4, 4, relative=True)
    )
    test_steps: Natural = option(3, "gradient steps in validation and evaluation")
    test_step_scale: Positive = option(1.0, "scales test steps that no loss was trained through")
    transductive: bool = option(False, "batch normalisation over the query set, as in the paper")


class FineTuner[ConfigT: FineTuningConfig](Supervised[ConfigT]):
    steps_trained_through = 0

    def __init__(self, config: ConfigT, problem: Problem) -> None:
        super().__init__(config, problem)
        self.stages = config.test_steps + 1
        self.model = TaskNetwork(self.make_network(), self.input_shape, self.threaded)
        self.weights_per_task = sum(weight.numel() for weight in self.model.parameters())
        if config.transductive and not self.model.has_batch_norm:
            raise UsageError("agent.transductive needs a network with batch normalisation")
        self.log_rate_scales = nn.ParameterList()  # filled where inner rates are learned

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        # Training sharpens a squared error until α is barely stable, so some tasks diverge at it.
        regression = {"inner_lr": 0.01, "test_steps": 10, "test_step_scale": 0.4}
        return super().defaults(problem) | ({"pooling": False} if problem.discrete else regression)

    def make_network(self) -> nn.Module:
        network = encoder(self.config, self.input_shape, self.config.transductive)
        wanted = self.problem.action_size
        if not self.config.network:
            return with_head(network, self.input_shape, wanted)
        if (given := output_size(network, self.input_shape)) != wanted:
            raise UsageError(f"agent.network has {given} outputs, and these tasks need {wanted}")
        return network

    def fine_tune(self, x: Tensor, y: Tensor, steps: int, second_order: bool) -> Iterator[Weights]:
        """Each task's weights after 0, 1, ... `steps` steps."""
        with torch.enable_grad():
            weights = self.model.weights(len(x))
        yield weights
        for step in range(steps):
            trained = self.training or step < self.steps_trained_through
            rate = self.config.inner_lr * (1 if trained else self.config.test_step_scale)
            with torch.enable_grad():
                # Tasks are summed, not averaged, so a step does not shrink with their number.
                objective = -losses(self.model(weights, x), y).mean(1).sum()
                scales = list(self.log_rate_scales)
                weights = gradient_step(weights, objective, rate, scales, second_order)
            yield weights

    def answer(self, weights: Weights, examples: Examples) -> Tensor:  # [task, query, output]
        if self.config.transductive or not self.model.has_batch_norm:
            return self.model.forward(weights, examples.query_x)
        # Each query shares its batch with the support set alone (Nichol et al. 2018).
        batches = (torch.cat([examples.support_x, x], 1) for x in examples.query_x.split(1, 1))
        return torch.stack([self.model(weights, batch)[:, -1] for batch in batches], dim=1)

    def outputs(self, examples: Examples, stages: int) -> Tensor:
        tuned = self.fine_tune(examples.support_x, examples.support_y, stages - 1, False)
        return torch.stack([self.answer(weights, examples) for weights in tuned], dim=1)


@dataclass(frozen=True)
class MamlConfig(FineTuningConfig):
    inner_steps: Count = option(1, "gradient steps on a task in training")
    first_order: bool = option(False, "do not differentiate through the inner gradient")
    learn_inner_lr: bool = option(False, "learn a rate for each weight (Meta-SGD)", (False, True))


class Maml(FineTuner[MamlConfig]):
    """Minimises L_query(θ′) over θ (Finn et al. 2017, algorithm 2)."""

    Config = MamlConfig

    def __init__(self, config: MamlConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.steps_trained_through = config.inner_steps
        if config.learn_inner_lr:
            self.log_rate_scales += [torch.zeros_like(w[0]) for w in self.model.weights(1).values()]

    def loss(self, examples: Examples) -> Tensor:
        steps, second_order = self.config.inner_steps, not self.config.first_order
        *_, adapted = self.fine_tune(examples.support_x, examples.support_y, steps, second_order)
        return losses(self.answer(adapted, examples), examples.query_y).mean(1)


@dataclass(frozen=True)
class ReptileConfig(FineTuningConfig):
    inner_steps: Count = option(5, "gradient steps on a task in training")


class Reptile(FineTuner[ReptileConfig]):
    """Moves θ towards θ′, tuned on all of a task's examples (Nichol et al. 2018)."""

    Config = ReptileConfig

    def loss(self, examples: Examples) -> Tensor:
        """‖θ − θ′‖² / 2α, whose gradient at a fixed θ′ is Reptile's (θ − θ′) / α."""
        start, *_, tuned = self.fine_tune(*pooled(examples), self.config.inner_steps, False)
        moves = [(start[name] - tuned[name].detach()).reshape(len(examples), -1) for name in start]
        return torch.cat(moves, dim=1).square().sum(1) / (2 * self.config.inner_lr)


class Pretrained(FineTuner[FineTuningConfig]):
    """Trained on all tasks at once, with no inner step.

    A task's labels mean nothing to another, so a classifier is trained to name every training
    class. It is then fine-tuned under a new head.
    """

    Config = FineTuningConfig

    def __init__(self, config: FineTuningConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        if problem.discrete:
            features = output_size(self.body, self.input_shape)
            # Uncentred features would have thousands of classes fight over their common part.
            centre = nn.BatchNorm1d(features, affine=False, track_running_stats=False)
            self.classifier = nn.Sequential(centre, nn.Linear(features, len(problem.groups)))

    @property
    def body(self) -> nn.Module:
        return self.model.network.get_submodule("0")

    def make_network(self) -> nn.Module:
        if not self.problem.discrete:
            return super().make_network()
        network = encoder(self.config, self.input_shape, self.config.transductive)
        return with_head(network, self.input_shape, self.problem.action_size)

    def loss(self, examples: Examples) -> Tensor:
        x, y = pooled(examples)
        if examples.classes is None:
            output = self.model.network(x.flatten(0, 1))
        else:
            output, y = self.classifier(self.body(x.flatten(0, 1))), examples.classes.gather(1, y)
        return losses(output.unflatten(0, x.shape[:2]), y).mean(1)


def pooled(examples: Examples) -> tuple[Tensor, Tensor]:
    x = torch.cat([examples.support_x, examples.query_x], dim=1)
    return x, torch.cat([examples.support_y, examples.query_y], dim=1)
