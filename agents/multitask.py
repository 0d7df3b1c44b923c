"""The baselines that MAML is defined against: one policy for all tasks, trained by PPO."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from metarl.agent import Metrics
from metarl.episodes import State
from metarl.errors import UsageError
from metarl.options import Count, Fraction, Natural, Positive, option
from metarl.problem import Problem, TaskBatch
from metarl.sampler import Sampler

from . import parallel, ppo
from .adaptation import AdaptationConfig
from .batches import Batch, to_device
from .classes import class_flags, standardise_by_class
from .critic import WithCritic
from .inner_loop import Weights
from .mlp_policy import per_task
from .optimisation import AnnealedAdam, mean_metrics


@dataclass(frozen=True)
class MultitaskConfig(AdaptationConfig, ppo.PpoConfig):
    tasks_per_batch: Count = option(64, "tasks in a batch, with one episode on each")
    episodes: Count = option(20, "episodes on each task for one step of fine-tuning")
    inner_steps: Natural = option(1, "gradient steps of fine-tuning, at test time only")
    inner_lr: Positive = option(0.01, "their size")
    gae_lambda: Fraction = option(0.95, "λ of the advantage estimate")
    private_heads: bool = option(False, "an output layer for each task class, on a shared trunk")


class Multitask(WithCritic[MultitaskConfig]):
    """The critic, which only trains, sees the task's features. The policy does not."""

    Config = MultitaskConfig
    told_the_task = False

    def __init__(self, config: MultitaskConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        if config.private_heads and len(problem.groups) < 2:
            raise UsageError("agent.private_heads needs tasks in several classes, such as mt10")
        self.heads = nn.ParameterDict()  # each class's difference from the shared output layer
        if config.private_heads:
            depth = len(config.hidden)
            for name, shared in self.weights.items():
                if name in (f"weight{depth}", f"bias{depth}", "log_std"):
                    self.heads[name] = torch.zeros(len(problem.groups), *shared.shape)
        if self.told_the_task:
            if not problem.feature_size:
                raise UsageError("oracle needs tasks with features: numbers that describe a task")
            self.task_input = nn.Linear(problem.feature_size, self.weights["bias0"].shape[1], False)
        self.add_critic(config.scale_by_class)
        self.optimiser = AnnealedAdam(
            self.parameters(), config.lr, config.max_gradient_norm, config.weight_decay
        )

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        return {
            "tasks_per_batch": min(max(12_800 // problem.horizon, 20, len(problem.groups)), 512),
            "episodes": 20 if problem.horizon <= 200 else 10,
            "entropy_bonus": 0.02 if problem.discrete else 0.0,
        }

    def batch_shape(self) -> dict[str, int]:
        # Fine-tuning may take the tasks one at a time, so it is the larger of the two that counts.
        larger = max("tasks_per_batch", "episodes", key=lambda name: getattr(self.config, name))
        return {larger: getattr(self.config, larger)}

    def describe(self, tasks: TaskBatch) -> dict[str, Tensor]:
        """What the policy is told: features [task, feature] and classes [task, class], if any."""
        classes = class_flags(tasks, self.problem.groups if self.heads else ())
        features = tasks.features if self.told_the_task else torch.zeros(len(tasks), 0)
        return {"features": features, "classes": classes.float()}

    def task_weights(self, tasks: dict[str, Tensor]) -> Weights:
        weights = dict(self.weights)
        for name, heads in self.heads.items():
            weights[name] = weights[name] + torch.tensordot(tasks["classes"], heads, dims=1)
        if self.told_the_task:  # extra inputs to the first layer amount to a bias for each task
            told = self.task_input(self.normalise_task(tasks["features"]))
            weights["bias0"] = weights["bias0"] + told.unsqueeze(1)
        return weights

    def initial_state(self, tasks: TaskBatch) -> State:
        described = to_device(self.describe(tasks), self.device)
        return per_task(self.task_weights(described), len(tasks))

    def train_step(self, sampler: Sampler, progress: float) -> Metrics:
        tasks = sampler.draw_tasks(self.config.tasks_per_batch)
        episodes = sampler.collect(tasks, self.policy, self.initial_state(tasks))
        batch = to_device(self.describe(tasks) | self.episode_rows(episodes, tasks), self.device)
        metrics: dict[str, Tensor] = {}
        if progress > 0:  # the first batch only measures the scale of the inputs
            scored, explained = self.score(batch)
            count, length = batch["mask"].shape
            records = [
                self.descend(
                    {name: value[:, times] for name, value in scored.items()}, batch, progress
                )
                for times in ppo.minibatches(length, count, self.config, sampler.rng, self.device)
            ]
            metrics = mean_metrics(records) | {"explained_variance": explained}
        self.policy.normalise.update(batch["observation"][:, :-1], batch["mask"])
        self.normalise_task.update(batch["features"], batch["mask"][:, 0])
        return metrics

    def descend(self, steps: Batch, tasks: Batch, progress: float) -> dict[str, Tensor]:
        """One Adam step on these [task, time] steps."""

        def terms_of(rows: slice) -> tuple[dict[str, Tensor], Tensor]:
            part = {name: value[rows] for name, value in steps.items()}
            weights = self.task_weights({name: value[rows] for name, value in tasks.items()})
            policy = self.policy.distribution(weights, part["observation"])
            value = self.critic(part["critic_input"]).squeeze(-1)
            return ppo.actor_critic_terms(policy, value, part, self.config, progress), part["mask"]

        count, length = steps["mask"].shape
        pieces = parallel.pieces(count, length * (2 * sum(self.config.hidden) + 1), self.device)
        return ppo.descend(terms_of, pieces, steps["mask"].sum(), self.optimiser, progress)

    @torch.no_grad()
    def score(self, batch: Batch) -> tuple[Batch, Tensor]:
        """Steps with their advantages, and the critic's explained variance."""
        scored, explained = self.criticise(batch)
        policy = self.policy.distribution(self.task_weights(batch), scored["observation"])
        return scored | {
            "action": batch["action"],
            "log_prob": policy.log_prob(batch["action"]),
            "advantage": standardise_by_class(scored["advantage"], batch["mask"], batch["members"]),
        }, explained


@dataclass(frozen=True)
class OracleConfig(MultitaskConfig):
    inner_steps: Natural = option(0, "gradient steps of fine-tuning, at test time only")


class Oracle(Multitask):
    """The same policy, told the task."""

    Config = OracleConfig
    told_the_task = True
