"""MAML's meta-objective (Finn et al. 2017): the return after adaptation, as a function of θ."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from numpy.random import Generator
from torch import Tensor

from metarl.agent import Metrics
from metarl.options import Count, option
from metarl.problem import Problem
from metarl.sampler import Sampler

from . import parallel
from .adaptation import AdaptationConfig, Samples
from .critic import WithCritic
from .distributions import Distribution
from .mlp_policy import per_task


@dataclass(frozen=True)
class MamlConfig(AdaptationConfig):
    inner_steps: Count = option(1, "gradient steps of adaptation")
    first_order: bool = option(False, "do not differentiate through the inner gradient")
    learn_inner_lr: bool = option(False, "learn a rate for each weight (Meta-SGD)")
    learned_critic: bool = option(False, "a value network, not a linear fit, for the outer step")


ConfigT = TypeVar("ConfigT", bound=MamlConfig)


class Maml(WithCritic[ConfigT]):
    """Collects every stage of a meta-batch. Subclasses supply the outer step."""

    def __init__(self, config: ConfigT, problem: Problem) -> None:
        super().__init__(config, problem)
        if config.learn_inner_lr:
            for name, weight in self.weights.items():
                self.log_rate_scales[name] = torch.zeros_like(weight)
        if config.learned_critic:
            self.add_separate_critic()

    @property
    def meta_parameters(self) -> list[Tensor]:
        """θ, and the inner rates where they are learned."""
        return [*self.weights.parameters(), *self.log_rate_scales.parameters()]

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, int]:
        return {"episodes": 20 if problem.horizon <= 200 else 10}

    def batch_shape(self) -> dict[str, int]:
        config = self.config
        return {
            "tasks_per_batch": config.tasks_per_batch,
            "episodes": config.episodes,
            "inner_steps": self.stages,
        }

    def train_step(self, sampler: Sampler, progress: float) -> Metrics:
        tasks = sampler.draw_tasks(self.config.tasks_per_batch)
        weights = self.initial_state(tasks)
        if progress == 0:  # the first batch only measures the scale of the observations
            self.calibrate(sampler.collect(tasks, self.policy, weights, self.config.episodes))
            return {}

        stages: list[Samples] = []
        for stage in range(self.stages):
            if stages:
                weights = self.adapt_detached(stages[-1], stage - 1)
            episodes = sampler.collect(tasks, self.policy, weights, self.config.episodes)
            samples, explained = self.prepare(episodes, weights)
            if self.config.learned_critic:
                advantage, explained = self.critic_advantages(
                    episodes, tasks, stage, progress, sampler.rng
                )
                if stage == self.stages - 1:  # inner steps must work on tasks that it has not met
                    samples = replace(samples, advantage=advantage)
            stages.append(samples)
        metrics = self.outer_step(stages, progress, sampler.rng)
        self.calibrate(episodes)
        return {**metrics, "explained_variance": explained}

    def adapted_policy(
        self, stages: Sequence[Samples], differentiable: bool = True
    ) -> Distribution:
        """π_θ′ on the last stage's observations, where θ′ is θ adapted on the earlier stages."""
        *support, query = stages
        second_order = differentiable and not self.config.first_order
        weights = per_task(dict(self.weights), len(query.mask))
        for stage, samples in enumerate(support):
            weights = self.inner_step(weights, samples, stage, second_order)
        with torch.set_grad_enabled(differentiable):
            return self.policy.distribution(weights, query.observation)

    def backward_policy_gradient(
        self, stages: Sequence[Samples]
    ) -> tuple[list[Distribution], dict[str, Tensor]]:
        """Put −∇_θ mean[log π_θ′ A] in `.grad`. Returns each chunk's π_θ′, and metrics."""
        tasks = len(stages[0].mask)

        def loss_of(chunk: list[Samples]) -> tuple[Tensor, tuple[Distribution, Tensor]]:
            policy, query = self.adapted_policy(chunk), chunk[-1]
            loss = -query.task_mean(policy.log_prob(query.action) * query.advantage)
            scores = torch.stack([loss.detach(), query.task_mean(policy.detach().entropy())])
            return loss.sum() / tasks, (policy.detach(), scores)

        results = parallel.accumulate_gradients(loss_of, self.chunks(stages), self.meta_parameters)
        loss, entropy = torch.cat([scores for _, scores in results], dim=1).mean(1)
        return [policy for policy, _ in results], {"policy_loss": loss, "entropy": entropy}

    def compare(self, stages: Sequence[Samples], old: Sequence[Distribution]) -> Tensor:
        """The gain in the surrogate mean[π_θ′ / π_old A], and mean KL(π_old ‖ π_θ′)."""

        def score(pair: tuple[list[Samples], Distribution]) -> Tensor:
            chunk, before = pair
            after, query = self.adapted_policy(chunk, differentiable=False), chunk[-1]
            log_ratio = after.log_prob(query.action) - before.log_prob(query.action)
            gain = query.task_mean(log_ratio.expm1() * query.advantage)
            return torch.stack([gain, query.task_mean(before.kl(after))])

        pairs = list(zip(self.chunks(stages), old, strict=True))
        return torch.cat(list(parallel.each(score, pairs, self.device)), dim=1).mean(1)

    @abstractmethod
    def outer_step(self, stages: Sequence[Samples], progress: float, rng: Generator) -> Metrics: ...
