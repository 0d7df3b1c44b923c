"""The baselines that MAML is defined against: one policy for all tasks, trained by PPO."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from metarl.core.episodes import Episodes, State
from metarl.core.errors import UsageError
from metarl.core.learner import Metrics
from metarl.core.options import Count, Fraction, Natural, Positive, Range, option
from metarl.core.problem import Problem, TaskBatch
from metarl.rl.agent import Agent
from metarl.sampling.sampler import Sampler

from ..compute.batches import Batch, to_device
from ..compute.pieces import Pieces
from ..gradient.critic import Critic, EpisodeRows
from ..gradient.inner_loop import NETWORK_OPTIONS, InnerLoop, InnerLoopConfig
from ..maths import ppo
from ..maths.adam import AnnealedAdam, mean_metrics
from ..maths.distributions import check_continuous_options
from ..maths.inner_step import Weights
from ..mlp_policy import MlpPolicy, initial_weights, per_task
from ..networks.return_scale import class_flags
from ..returns import discounts_spanning, standardise_by_class


@dataclass(frozen=True)
class MultitaskConfig(InnerLoopConfig, ppo.PpoConfig):
    tasks_per_batch: Count = option(
        64, "tasks in a batch, with one episode on each", Range(1 / 4, 2, relative=True)
    )
    episodes: Count = option(20, "episodes on each task for one step of fine-tuning")
    inner_steps: Natural = option(1, "gradient steps of fine-tuning, at test time only")
    inner_lr: Positive = option(
        0.01, "size of a step of fine-tuning", Range(1 / 30, 4, relative=True)
    )
    gae_lambda: Fraction = option(0.95, "λ of the advantage estimate", (0.5, 0.8, 0.9, 0.95, 0.98))
    private_heads: bool = option(False, "an output layer for each task class, on a shared trunk")


@dataclass(frozen=True)
class TaskInputs:
    """What the policy is told of its task. Either may have no columns."""

    features: Tensor  # [task, feature]
    classes: Tensor  # [task, class]


@dataclass(frozen=True)
class Steps(Batch):
    """Each is [task, time, ...], but for `tasks`."""

    observation: Tensor  # normalised
    pixels: Tensor | None
    action: Tensor
    log_prob: Tensor  # under the policy that acted
    advantage: Tensor
    critic_input: Tensor
    value_target: Tensor
    mask: Tensor
    tasks: TaskInputs

    def at(self, times: Tensor) -> "Steps":
        return replace(replace(self, tasks=None)[:, times], tasks=self.tasks)  # type: ignore[arg-type]


class Multitask(Agent[MultitaskConfig]):
    """The critic, which only trains, sees the task's features. The policy does not."""

    Config = MultitaskConfig
    policy: MlpPolicy
    sees_features = False
    reads_pixels = True
    network_options = (*NETWORK_OPTIONS, "private_heads")
    replaceable = ("critic",)

    def __init__(self, config: MultitaskConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        check_continuous_options(config, problem)
        self.stages, self.episodes_per_stage = config.inner_steps + 1, config.episodes
        self.policy = MlpPolicy(
            problem, len(config.hidden), config.activation, config.action_scale, config.image_module
        )
        self.weights = initial_weights(problem, config.hidden)
        if config.private_heads and len(problem.groups) < 2:
            raise UsageError("agent.private_heads needs tasks in several classes, such as mt10")
        self.heads = nn.ParameterDict()  # each class's difference from the shared output layer
        if config.private_heads:
            depth = len(config.hidden)
            for name, shared in self.weights.items():
                if name in (f"weight{depth}", f"bias{depth}", "log_std"):
                    self.heads[name] = torch.zeros(len(problem.groups), *shared.shape)
        if self.sees_features:
            if not problem.feature_size:
                raise UsageError("oracle needs tasks with features: numbers that describe a task")
            self.task_input = nn.Linear(problem.feature_size, self.weights["bias0"].shape[1], False)
        self.critic = Critic(config, problem, config.scale_by_class)
        self.pieces = Pieces(width=2 * sum(config.hidden) + 1 + problem.pixel_count)

    def configure_optimisers(self) -> None:
        config = self.config
        self.optimiser = AnnealedAdam(
            self.parameters(), config.lr, config.max_gradient_norm, config.weight_decay
        )

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        horizon = problem.horizon
        tasks = min(max(12_800 // horizon, 20, len(problem.groups)), 512)
        episodes = 20 if horizon <= 200 else 10
        options = {
            "tasks_per_batch": max(problem.affordable_steps(tasks * horizon) // horizon, 2),
            "episodes": max(problem.affordable_steps(episodes * horizon) // horizon, 2),
            "entropy_bonus": 0.0 if problem.continuous_size else 0.02,
            "activation": "relu",
            "lr": 1e-3 if problem.images else 3e-3,
            "minibatch_steps": 1000,
            "gamma": 0.97,
            "gae_lambda": 0.9,
        }
        if problem.sparse_rewards:  # the first step may be paid only at the last
            options["gamma"], _ = discounts_spanning(horizon, episodes=1)
            options["gae_lambda"] = max(1 - 1 / horizon, 0.9)
        return options

    def batch_shape(self) -> dict[str, int]:
        # Fine-tuning may take the tasks one at a time, so it is the larger of the two that counts.
        larger = max("tasks_per_batch", "episodes", key=lambda name: getattr(self.config, name))
        return {larger: getattr(self.config, larger)}

    def task_inputs(self, tasks: TaskBatch) -> TaskInputs:
        features = tasks.features if self.sees_features else torch.zeros(len(tasks), 0)
        if self.sees_features and features.shape[1] != self.problem.feature_size:
            raise UsageError(
                f"the oracle was trained on tasks with {self.problem.feature_size} features, but "
                f"these have {features.shape[1]}"
            )
        classes = class_flags(tasks, self.problem.groups if self.heads else ())
        return TaskInputs(features, classes.float())

    def task_weights(self, tasks: TaskInputs) -> Weights:
        weights = dict(self.weights)
        for name, heads in self.heads.items():
            weights[name] = weights[name] + torch.tensordot(tasks.classes, heads, dims=1)
        if self.sees_features:  # extra inputs to the first layer amount to a bias for each task
            bias = self.task_input(self.critic.normalise_task(tasks.features))
            weights["bias0"] = weights["bias0"] + bias.unsqueeze(1)
        return weights

    def initial_state(self, tasks: TaskBatch) -> State:
        inputs = to_device(self.task_inputs(tasks), self.device)
        return per_task(self.task_weights(inputs), len(tasks))

    def adapt(self, state: State, episodes: Episodes, stage: int) -> State:
        """Fine-tuning is MAML's inner step."""
        inner_loop = InnerLoop(self.policy, self.config, self.problem.horizon)
        samples, _ = inner_loop.advantages(episodes, state)
        return inner_loop.adapt(samples, stage)

    def measure_scales(self, sampler: Sampler) -> None:
        rows, _ = self.collect(sampler)
        self.update_normalisers(rows)

    def train_step(self, sampler: Sampler, progress: float) -> Metrics:
        rows, tasks = self.collect(sampler)
        steps, explained = self.advantages(rows, tasks)
        count, length = steps.shape
        loss, records = partial(self.loss, progress=progress), []
        for times in ppo.minibatches(length, count, self.config, sampler.rng, self.device):
            terms = self.pieces.backward_steps(loss, steps.at(times), self.optimiser.parameters)
            records.append(terms | {"gradient_norm": self.optimiser.annealed_step(progress)})
        self.update_normalisers(rows)
        return mean_metrics(records) | {"explained_variance": explained}

    def collect(self, sampler: Sampler) -> tuple[EpisodeRows, TaskInputs]:
        tasks = sampler.draw_tasks(self.config.tasks_per_batch)
        episodes = sampler.collect(tasks, self.policy, self.initial_state(tasks))
        return to_device((self.critic.rows(episodes, tasks), self.task_inputs(tasks)), self.device)

    @torch.no_grad()
    def advantages(self, rows: EpisodeRows, tasks: TaskInputs) -> tuple[Steps, Tensor]:
        """Steps with their advantages, and the variance that the critic explained."""
        critic_input, gae = self.critic.advantages(rows, self.policy)
        observation = self.policy.normalise(rows.observation)[:, :-1]
        pixels = None if rows.pixels is None else rows.pixels[:, :-1]
        policy = self.policy.distribution(self.task_weights(tasks), observation, pixels)
        return Steps(
            observation=observation,
            pixels=pixels,
            action=rows.action,
            log_prob=policy.log_prob(rows.action),
            advantage=standardise_by_class(gae.advantage, rows.mask, rows.classes),
            critic_input=critic_input,
            value_target=gae.value_target,
            mask=rows.mask,
            tasks=tasks,
        ), gae.explained_variance

    def loss(self, steps: Steps, progress: float) -> dict[str, Tensor]:
        """PPO's [task, time] loss, beside its terms."""
        weights = self.task_weights(steps.tasks)
        policy = self.policy.distribution(weights, steps.observation, steps.pixels)
        value = self.critic(steps.critic_input)
        log_ratio = (policy.log_prob(steps.action) - steps.log_prob).where(steps.mask, 0)
        policy_loss = -ppo.clipped_objective(log_ratio, steps.advantage, self.config.clip)
        error = value - steps.value_target
        terms = ppo.actor_critic_loss(policy_loss, policy, error, self.config, progress)
        return terms | {"kl": ppo.sampled_kl(log_ratio.detach())}

    def update_normalisers(self, rows: EpisodeRows) -> None:
        self.policy.fit_scales(rows.observation, rows.pixels, rows.mask)
        self.critic.normalise_task.update(rows.features, rows.mask[:, 0])


@dataclass(frozen=True)
class OracleConfig(MultitaskConfig):
    inner_steps: Natural = option(0, "gradient steps of fine-tuning, at test time only")


class Oracle(Multitask):
    """The same policy, told the task."""

    Config = OracleConfig
    sees_features = True
