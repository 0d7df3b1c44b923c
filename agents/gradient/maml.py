"""MAML for reinforcement learning (Finn et al. 2017, algorithm 3).

    inner:  θ′ = θ + α ∇ mean[log π_θ A]     on episodes of π_θ, for each task
    outer:  maximise mean[π_θ′ / π_old A]    on episodes of π_θ′, over θ

`Maml` collects a meta-batch and states the outer objective. Below it, `MamlTrpo` takes the paper's
trust-region step, and `MamlPg` takes one step of Adam.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn

from metarl.core.episodes import Episodes, State
from metarl.core.learner import Metrics
from metarl.core.options import Count, Natural, NonNegative, Positive, Range, option
from metarl.core.problem import Problem, TaskBatch
from metarl.rl.agent import Agent, in_stages
from metarl.sampling.sampler import Sampler

from ..maths.adam import AnnealedAdam
from ..maths.distributions import Distribution, check_continuous_options
from ..maths.trust_region import Product, conjugate_gradient, fisher_product, flatten, line_search
from ..mlp_policy import MlpPolicy, initial_weights, per_task
from .critic import SeparateCritic
from .inner_loop import (
    NETWORK_OPTIONS,
    InnerLoop,
    InnerLoopConfig,
    Samples,
    policy_gradient_objective,
)
from .meta_batch import MetaBatch


@dataclass(frozen=True)
class MamlConfig(InnerLoopConfig):
    inner_steps: Count = option(1, "gradient steps of adaptation")
    first_order: bool = option(False, "do not differentiate through the inner gradient")
    learn_inner_lr: bool = option(False, "learn a rate for each weight (Meta-SGD)", (False, True))
    learned_critic: bool = option(
        False, "a value network, not a linear fit, for the outer step", (False, True)
    )


class Maml[ConfigT: MamlConfig](Agent[ConfigT]):
    """Its state is each task's fast weights. Subclasses supply the outer step, `update`."""

    policy: MlpPolicy
    reads_pixels = True
    network_options = (*NETWORK_OPTIONS, "learn_inner_lr")
    replaceable = ("critic", "log_rate_scales")

    def __init__(self, config: ConfigT, problem: Problem) -> None:
        super().__init__(config, problem)
        check_continuous_options(config, problem)
        self.stages, self.episodes_per_stage = config.inner_steps + 1, config.episodes
        self.policy = MlpPolicy(
            problem, len(config.hidden), config.activation, config.action_scale, config.image_module
        )
        self.weights = initial_weights(problem, config.hidden)  # θ
        self.log_rate_scales = nn.ParameterDict()
        if config.learn_inner_lr:
            for name, weight in self.weights.items():
                self.log_rate_scales[name] = torch.zeros_like(weight)
        by_class = len(problem.groups) > 1
        self.critic = SeparateCritic(config, problem, by_class) if config.learned_critic else None

    def configure_optimisers(self) -> None:
        if self.critic:
            self.critic.configure_optimiser()

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        episodes = 20 if problem.horizon <= 200 else 10
        room = problem.affordable_steps(20 * episodes * problem.horizon) // problem.horizon
        episodes = min(episodes, max(math.isqrt(room), 2))
        return {"episodes": episodes, "tasks_per_batch": min(max(room // episodes, 2), 20)}

    def batch_shape(self) -> dict[str, int]:
        tasks, episodes = self.config.tasks_per_batch, self.config.episodes
        return {"tasks_per_batch": tasks, "episodes": episodes, "inner_steps": self.stages}

    @property
    def meta_parameters(self) -> list[Tensor]:
        """θ, any learned inner rates, and any image encoder, which the inner step leaves alone."""
        modules = (self.weights, self.log_rate_scales, self.policy)
        return [p for module in modules for p in module.parameters() if p.requires_grad]

    # The inner step, which is all that adapting takes

    def inner_objective(self, policy: Distribution, samples: Samples) -> Tensor:  # [task]
        return policy_gradient_objective(policy, samples)

    @property
    def inner_loop(self) -> InnerLoop:
        horizon, rates = self.problem.horizon, dict(self.log_rate_scales)
        return InnerLoop(self.policy, self.config, horizon, self.inner_objective, rates)

    def initial_state(self, tasks: TaskBatch) -> State:
        return per_task(dict(self.weights), len(tasks))

    def adapt(self, state: State, episodes: Episodes, stage: int) -> State:
        samples, _ = self.inner_loop.advantages(episodes, state)
        return self.inner_loop.adapt(samples, stage)

    # 1. Collect each stage, with its advantages

    def measure_scales(self, sampler: Sampler) -> None:
        tasks = sampler.draw_tasks(self.config.tasks_per_batch)
        weights = self.initial_state(tasks)
        self.update_normaliser(sampler.collect(tasks, self.policy, weights, self.config.episodes))

    def update_normaliser(self, episodes: Episodes) -> None:
        self.policy.fit_scales(episodes.observation, episodes.pixels, episodes.mask)

    def train_step(self, sampler: Sampler, progress: float) -> Metrics:
        batch, episodes, explained = self.collect(sampler, progress)
        metrics = self.update(batch, episodes, progress, sampler.rng)
        return {**metrics, "explained_variance": explained}

    def collect(self, sampler: Sampler, progress: float) -> tuple[MetaBatch, Episodes, Tensor]:
        """Every stage's samples, with the last one's episodes and explained variance."""
        tasks, inner_loop = sampler.draw_tasks(self.config.tasks_per_batch), self.inner_loop
        last, stages = self.config.inner_steps, []

        def play(weights: State, stage: int) -> tuple[Episodes, Tensor]:
            episodes = sampler.collect(tasks, self.policy, weights, self.config.episodes)
            samples, explained = inner_loop.advantages(episodes, weights)
            if self.critic:
                advantage, explained = self.critic.advantages_then_fit(
                    episodes, tasks, self.policy, stage, progress, sampler.rng
                )
                if stage == last:  # inner steps must work on tasks that the critic has not met
                    samples = replace(samples, advantage=advantage)
            stages.append(samples)
            return episodes, explained

        def adapt(weights: State, _: Any, stage: int) -> State:
            return inner_loop.adapt(stages[stage], stage)

        adapted = in_stages(self.initial_state(tasks), play, adapt, range(last))
        episodes, explained = play(adapted, last)
        return MetaBatch(tuple(stages)), episodes, explained

    # 2. The outer objective

    def policies(self, batch: MetaBatch, subsampled: bool = False) -> Iterator[Distribution]:
        """π_θ and so on to π_θ′, each on its stage's observations, as functions of θ."""
        second_order = torch.is_grad_enabled() and not self.config.first_order
        return self.inner_loop.unroll(dict(self.weights), batch.stages, second_order, subsampled)

    def meta_gradient(self, batch: MetaBatch) -> tuple[MetaBatch, dict[str, Tensor]]:
        """Put −∇_θ mean[log π_θ′ A] in `.grad`. Returns the batch with its π_old, and metrics."""

        def loss(batch: MetaBatch) -> tuple[Tensor, tuple[Distribution, Tensor, Tensor]]:
            *_, adapted = self.policies(batch)
            loss, old = -policy_gradient_objective(adapted, batch.query), adapted.detach()
            return loss, (old, loss.detach(), batch.query.task_mean(old.entropy()))

        old, losses, entropy = self.inner_loop.pieces.backward_rows(
            loss, batch, self.meta_parameters
        )
        metrics = {"policy_loss": losses.mean(), "entropy": entropy.mean()}
        return replace(batch, old_policy=old), metrics

    @torch.no_grad()
    def surrogate_and_kl(self, batch: MetaBatch) -> Tensor:
        """mean[(π_θ′ / π_old − 1) A], which is the surrogate's gain, and mean KL(π_old ‖ π_θ′)."""

        def of_tasks(batch: MetaBatch) -> tuple[Tensor, Tensor]:
            (*_, new), old, query = self.policies(batch), batch.old_policy, batch.query
            assert old is not None
            log_ratio = new.log_prob(query.action) - old.log_prob(query.action)
            gain = query.task_mean(log_ratio.expm1() * query.advantage)
            return gain, query.task_mean(old.kl(new))

        return torch.stack(self.inner_loop.pieces.map(of_tasks, batch)).mean(1)

    # 3. The outer step

    @abstractmethod
    def update(
        self, batch: MetaBatch, episodes: Episodes, progress: float, rng: Generator
    ) -> Metrics:
        """The outer step on θ. It also fits the normaliser to the last stage's `episodes`."""


@dataclass(frozen=True)
class MamlTrpoConfig(MamlConfig):
    max_kl: Positive = option(0.01, "size of the trust region, δ", Range(1 / 3, 10, relative=True))
    anneal_kl: bool = option(False, "shrink δ to zero over the run, so that the policy settles")
    cg_iterations: Count = option(10, "conjugate-gradient iterations")
    damping: NonNegative = option(0.01, "added to the Fisher matrix's diagonal")
    fisher_samples: Natural = option(4000, "steps of a stage that estimate that matrix; 0 is all")
    backtracks: Count = option(10, "attempts of the line search")


class MamlTrpo(Maml[MamlTrpoConfig]):
    """Maximise the surrogate subject to mean KL(π_old ‖ π_θ′) ≤ δ (Schulman et al. 2015)."""

    Config = MamlTrpoConfig

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        return super().defaults(problem) | ({"fisher_samples": 500} if problem.images else {})

    def update(
        self, batch: MetaBatch, episodes: Episodes, progress: float, rng: Generator
    ) -> Metrics:
        config, parameters = self.config, self.meta_parameters
        max_kl = config.max_kl * (1 - progress if config.anneal_kl else 1)
        subsample = batch.subsample(config.fisher_samples, rng)
        batch, metrics = self.meta_gradient(batch)
        gradient = -flatten(p.grad for p in parameters if p.grad is not None)
        self.zero_grad()

        # The natural gradient x = F⁻¹ g, scaled so that its KL, ½ xᵀ F x, is δ.
        fisher = self.fisher(subsample)
        direction, curvature = conjugate_gradient(
            lambda vector: fisher(vector) + config.damping * vector, gradient, config.cg_iterations
        )
        step = direction * (2 * max_kl / curvature.clamp(min=1e-30)).sqrt()

        # New observation statistics change the policy too, so they share the trust region.
        normalise = self.policy.normalise
        before = normalise.in_use()
        self.update_normaliser(episodes)
        after = normalise.in_use()

        def measure(shrunk: float) -> Tensor:
            normalise.use(before.lerp(after, shrunk**3))  # they give way sooner than the step
            moved = (
                replace(s, observation=normalise.again(s.observation, before)) for s in batch.stages
            )
            return self.surrogate_and_kl(replace(batch, stages=tuple(moved)))

        outcome = line_search(parameters, step, measure, max_kl, config.backtracks)
        if not outcome["step_fraction"]:
            normalise.use(before)
        return {**metrics, **outcome, "gradient_norm": gradient.norm()}

    def fisher(self, batch: MetaBatch) -> Product:
        """v ↦ F v, for the Fisher matrix of π_θ′ with respect to θ."""

        def summed_over_tasks(batch: MetaBatch) -> Product:
            (*_, adapted), query = self.policies(batch, subsampled=True), batch.query
            share = query.mask / query.mask.sum(1, keepdim=True).clamp(min=1).to(query.advantage)
            return fisher_product(adapted, self.meta_parameters, share)

        return self.inner_loop.pieces.mean_matrix(summed_over_tasks, batch)


@dataclass(frozen=True)
class MamlPgConfig(MamlConfig):
    lr: Positive = option(1e-2, "Adam's rate, annealed to zero", Range(1 / 4, 6, relative=True))
    max_gradient_norm: Positive = option(1.0, "longer gradients are scaled down to this")


class MamlPg(Maml[MamlPgConfig]):
    """One step of Adam along the meta-gradient."""

    Config = MamlPgConfig

    def configure_optimisers(self) -> None:
        super().configure_optimisers()
        config = self.config
        self.optimiser = AnnealedAdam(self.meta_parameters, config.lr, config.max_gradient_norm)

    def update(
        self, batch: MetaBatch, episodes: Episodes, progress: float, rng: Generator
    ) -> Metrics:
        batch, metrics = self.meta_gradient(batch)
        gradient_norm = self.optimiser.annealed_step(progress)
        gain, kl = self.surrogate_and_kl(batch)
        self.update_normaliser(episodes)
        return {**metrics, "gradient_norm": gradient_norm, "gain": gain, "kl": kl}
