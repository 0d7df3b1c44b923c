"""MAML with a plain policy-gradient outer step: one Adam step on mean[log π_θ′ A]."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.random import Generator

from metarl.agent import Metrics
from metarl.options import Positive, option
from metarl.problem import Problem

from .adaptation import Samples
from .maml import Maml, MamlConfig
from .optimisation import AnnealedAdam


@dataclass(frozen=True)
class MamlPgConfig(MamlConfig):
    lr: Positive = option(1e-2, "Adam's rate, annealed to zero")
    max_gradient_norm: Positive = option(1.0, "longer gradients are scaled down to this")


class MamlPg(Maml[MamlPgConfig]):
    Config = MamlPgConfig

    def __init__(self, config: MamlPgConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.optimiser = AnnealedAdam(self.meta_parameters, config.lr, config.max_gradient_norm)

    def outer_step(self, stages: Sequence[Samples], progress: float, rng: Generator) -> Metrics:
        old, metrics = self.backward_policy_gradient(stages)
        gradient_norm = self.optimiser.descend(progress)
        gain, kl = self.compare(stages, old)
        return {**metrics, "gradient_norm": gradient_norm, "gain": gain, "kl": kl}
