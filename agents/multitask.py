"""The baselines that MAML is defined against: one policy for all tasks, trained by PPO."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from metarl.agent import Metrics
from metarl.episodes import Episodes, State
from metarl.errors import UsageError
from metarl.options import Count, Fraction, Natural, Positive, option
from metarl.problem import Problem, TaskBatch
from metarl.sampler import Sampler

from . import parallel, ppo, returns
from .adaptation import AdaptationConfig, GradientAgent
from .batches import Batch, pack, to_device
from .classes import ReturnScale, standardise_by_class
from .inner_loop import Weights
from .mlp_policy import per_task
from .networks import Mlp
from .normaliser import CLIP, Normaliser
from .optimisation import AnnealedAdam, mean_metrics


@dataclass(frozen=True)
class MultitaskConfig(AdaptationConfig, ppo.PpoConfig):
    tasks_per_batch: Count = option(64, "tasks in a batch, with one episode on each")
    episodes: Count = option(20, "episodes on each task for one step of fine-tuning")
    inner_steps: Natural = option(1, "gradient steps of fine-tuning, at test time only")
    inner_lr: Positive = option(0.01, "their size")
    gae_lambda: Fraction = option(0.95, "λ of the advantage estimate")
    private_heads: bool = option(False, "an output layer for each task class, on a shared trunk")


class Multitask(GradientAgent[MultitaskConfig]):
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
        self.critic = Mlp(
            [problem.observation_size + problem.feature_size + 1, *config.hidden, 1],
            output_gain=0.01,
        )
        self.normalise_task = Normaliser(problem.feature_size)
        self.normalise_value = ReturnScale(problem, config.scale_by_class)
        self.optimiser = AnnealedAdam(self.parameters(), config.lr, config.max_gradient_norm)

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

    def describe(self, tasks: TaskBatch, with_features: bool = True) -> dict[str, Tensor]:
        """Features [task, feature], and classes [task, class] that are all zero for a new one."""
        groups = self.problem.groups if self.heads else ()
        classes = [[group == known for known in groups] for group in tasks.groups]
        told = with_features and self.problem.feature_size
        features = tasks.features if told else torch.zeros(len(tasks), 0)
        return {"features": features, "classes": torch.tensor(classes, dtype=torch.float32)}

    def task_weights(self, tasks: dict[str, Tensor]) -> Weights:
        weights = dict(self.weights)
        for name, heads in self.heads.items():
            weights[name] = weights[name] + torch.tensordot(tasks["classes"], heads, dims=1)
        if self.told_the_task:  # extra inputs to the first layer amount to a bias for each task
            told = self.task_input(self.normalise_task(tasks["features"]))
            weights["bias0"] = weights["bias0"] + told.unsqueeze(1)
        return weights

    def initial_state(self, tasks: TaskBatch) -> State:
        described = to_device(self.describe(tasks, self.told_the_task), self.device)
        return per_task(self.task_weights(described), len(tasks))

    def train_step(self, sampler: Sampler, progress: float) -> Metrics:
        tasks = sampler.draw_tasks(self.config.tasks_per_batch)
        episodes = sampler.collect(tasks, self.policy, self.initial_state(tasks))
        members = {"members": self.normalise_value.members(tasks)}
        batch = to_device(self.describe(tasks) | members | self.steps(episodes), self.device)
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

    def steps(self, episodes: Episodes) -> dict[str, Tensor]:
        """Each [task, time, ...], since a task has one episode. Observations have one more step."""
        discount = returns.episode_discounts(episodes, self.config.gamma)
        steps = {"action": episodes.action, "reward": episodes.reward, "discount": discount}
        return pack(steps, episodes.mask) | {"observation": episodes.seen[:, 0]}

    @torch.no_grad()
    def score(self, batch: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """Steps with their advantages, and the critic's explained variance."""
        mask, reward, discount = batch["mask"], batch["reward"], batch["discount"]
        observation = self.policy.normalise(batch["observation"])
        count, steps, _ = observation.shape
        elapsed = torch.arange(steps, device=mask.device) / self.problem.horizon
        task = self.normalise_task(batch["features"]).unsqueeze(1).expand(-1, steps, -1)
        critic_input = torch.cat([observation, task, elapsed.expand(count, -1)[..., None]], dim=-1)

        total = returns.discounted_sum(reward, discount)
        usual, unit = self.normalise_value.fit(total, mask, batch["members"])
        value = usual + unit * self.critic(critic_input).squeeze(-1)
        advantage = returns.advantages(reward, value, discount, mask, self.config.gae_lambda)
        target = value[:, :-1] + advantage
        policy = self.policy.distribution(self.task_weights(batch), observation[:, :-1])
        scored = {
            "observation": observation[:, :-1],
            "critic_input": critic_input[:, :-1],
            "action": batch["action"],
            "log_prob": policy.log_prob(batch["action"]),
            "advantage": standardise_by_class(advantage, mask, batch["members"]),
            "target": ((target - usual) / unit).clamp(-CLIP, CLIP),
            "mask": mask,
        }
        return scored, returns.explained_variance(advantage, target, mask)


@dataclass(frozen=True)
class OracleConfig(MultitaskConfig):
    inner_steps: Natural = option(0, "gradient steps of fine-tuning, at test time only")


class Oracle(Multitask):
    """The same policy, told the task."""

    Config = OracleConfig
    told_the_task = True
