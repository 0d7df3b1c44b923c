"""Adapting by gradient (Finn et al. 2017): what MAML, ProMP and fine-tuning share.

θ′ = θ + α ∇ mean[log π_θ(a | s) A(s, a)]     on each task's own episodes
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from metarl.agent import Agent
from metarl.episodes import Episodes, State
from metarl.options import Count, Fraction, Natural, Positive, Widths, option
from metarl.problem import Problem, TaskBatch

from . import parallel, returns
from .baseline import fit_baselines
from .batches import pack, to_device
from .distributions import Distribution, check_continuous_options
from .inner_loop import Weights, gradient_step
from .mlp_policy import MlpPolicy, initial_weights, per_task
from .networks import Activation


@dataclass(frozen=True)
class AdaptationConfig:
    tasks_per_batch: Count = option(20, "tasks in a meta-batch")
    episodes: Count = option(20, "episodes on each task for one inner step")
    inner_steps: Natural = option(1, "gradient steps of adaptation")
    inner_lr: Positive = option(0.1, "their size, α")
    extra_step_scale: Positive = option(0.5, "test step k past inner_steps has α × this / k")
    hidden: Widths = option((64, 64), "widths of the policy's hidden layers")
    activation: Activation = option("tanh", "between those layers")
    action_scale: Positive = option(0.5, "initial action noise, where the action box spans ±1")
    gamma: Fraction = option(0.99, "discount")
    gae_lambda: Fraction = option(1.0, "λ of the advantage estimate")


ConfigT = TypeVar("ConfigT", bound=AdaptationConfig)


@dataclass(frozen=True)
class Samples:
    """The steps of one stage, on the learner's device."""

    observation: Tensor  # [task, sample, observation], normalised
    action: Tensor  # [task, sample, action]
    advantage: Tensor  # [task, sample], standardised within each task
    mask: Tensor  # [task, sample]
    weights: Weights  # [task, ...], those that chose the actions

    def task_mean(self, value: Tensor) -> Tensor:  # [task, sample] to [task]
        return returns.masked_mean(value, self.mask, dim=1).squeeze(1)

    def of_tasks(self, tasks: slice) -> Self:
        weights = {name: weight[tasks] for name, weight in self.weights.items()}
        return replace(self._index(tasks), weights=weights)

    def take(self, samples: Tensor) -> Self:
        """The steps at these [task, sample] indices."""
        return self._index(torch.arange(len(samples), device=samples.device)[:, None], samples)

    def _index(self, *index: Any) -> Self:
        return replace(self, **{k: v[index] for k, v in vars(self).items() if k != "weights"})


class GradientAgent(Agent[ConfigT]):
    """An agent whose state is fast weights. Subclasses say how the initial weights are trained."""

    policy: MlpPolicy

    def __init__(self, config: ConfigT, problem: Problem) -> None:
        super().__init__(config, problem)
        check_continuous_options(config, problem)
        self.policy = MlpPolicy(problem, len(config.hidden), config.activation, config.action_scale)
        self.weights = initial_weights(problem, config.hidden)
        self.log_rate_scales = nn.ParameterDict()  # filled where inner rates are learned
        self.stages = config.inner_steps + 1
        self.episodes_per_stage = config.episodes

    def initial_state(self, tasks: TaskBatch) -> State:
        return per_task(dict(self.weights), len(tasks))

    def adapt(self, state: State, episodes: Episodes, stage: int) -> State:
        samples, _ = self.prepare(episodes, state)
        return self.adapt_detached(samples, stage)

    def calibrate(self, episodes: Episodes) -> None:
        """Update the observation statistics, once nothing more is learned from these episodes."""
        self.policy.normalise.update(episodes.observation[:, :, :-1], episodes.mask)

    def prepare(self, episodes: Episodes, weights: Weights) -> tuple[Samples, Tensor]:
        """The episodes with their advantages, and the variance that the baseline explained."""
        mask, reward = episodes.mask, episodes.reward.where(episodes.mask, 0)
        observation, horizon = episodes.seen, self.problem.horizon
        discount = returns.episode_discounts(episodes, self.config.gamma)
        target = returns.discounted_sum(reward, discount)
        baselines = parallel.each(
            lambda part: fit_baselines(observation[part], target[part], mask[part], horizon),
            parallel.pieces(len(mask), 4 * observation[0].numel(), observation.device),
            observation.device,
        )
        value = torch.cat(list(baselines))
        advantage = returns.advantages(reward, value, discount, mask, self.config.gae_lambda)
        steps = {
            "observation": observation[:, :, :-1],
            "action": episodes.action,
            "advantage": returns.standardise(advantage, mask, dim=(1, 2)),
        }
        batch = to_device(pack(steps, mask), self.device)
        batch["observation"] = self.policy.normalise(batch["observation"])
        samples = Samples(**batch, weights={k: v.detach() for k, v in weights.items()})
        return samples, returns.explained_variance(target - value[..., :-1], target, mask)

    def inner_objective(self, policy: Distribution, samples: Samples) -> Tensor:  # [task]
        return samples.task_mean(policy.log_prob(samples.action) * samples.advantage)

    def inner_step(
        self, weights: Weights, samples: Samples, stage: int, second_order: bool
    ) -> Weights:
        with torch.enable_grad():
            policy = self.policy.distribution(weights, samples.observation)
            return self.ascend(weights, policy, samples, stage, second_order)

    def ascend(
        self,
        weights: Weights,
        policy: Distribution,
        samples: Samples,
        stage: int,
        second_order: bool,
    ) -> Weights:
        """θ + α ∇J. Tasks are summed, not averaged, so a step does not shrink with their number."""
        objective = self.inner_objective(policy, samples).sum()
        rate = self.config.inner_lr
        # Standardised advantages do not shrink near the optimum, so the steps have to.
        if (extra := stage + 1 - max(self.config.inner_steps, 1)) > 0:
            rate *= self.config.extra_step_scale / extra
        scales = [self.log_rate_scales[name] for name in weights if self.log_rate_scales]
        return gradient_step(weights, objective, rate, scales, second_order)

    def adapt_detached(self, samples: Samples, stage: int) -> Weights:
        """One step from the weights that drew `samples`, with no graph behind the result."""

        def step(chunk: list[Samples]) -> Weights:
            start = {name: w.detach().requires_grad_() for name, w in chunk[0].weights.items()}
            stepped = self.inner_step(start, chunk[0], stage, second_order=False)
            return {name: weight.detach() for name, weight in stepped.items()}

        adapted = list(parallel.each(step, self.chunks([samples]), self.device))
        return {name: torch.cat([part[name] for part in adapted]) for name in samples.weights}

    def activations(self, stages: Sequence[Samples]) -> int:
        """How many one task has in its largest stage."""
        width = sum(self.config.hidden) + self.problem.observation_size
        return width * max(stage.mask.shape[1] for stage in stages)

    def chunks(self, stages: Sequence[Samples]) -> list[list[Samples]]:
        """The stages, a few tasks at a time, so that memory does not grow with the batch."""
        tasks = len(stages[0].mask)
        return [
            [stage.of_tasks(part) for stage in stages]
            for part in parallel.pieces(tasks, self.activations(stages), self.device)
        ]
