"""RL² (Duan et al. 2016; Wang et al. 2016): a recurrent policy trained on whole trials.

A trial is several episodes on one task. Memory and returns both run across its episodes and stop
at its end, so exploring in one episode is paid in the next.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import pad

from metarl.agent import Agent, Metrics
from metarl.episodes import Episodes, State
from metarl.errors import UsageError
from metarl.options import Count, Fraction, NonNegative, option
from metarl.problem import Problem, TaskBatch
from metarl.sampler import Sampler

from . import parallel, ppo, returns
from .batches import Batch, to_device
from .classes import ReturnScale, standardise_by_class
from .distributions import check_continuous_options
from .networks import Mlp
from .normaliser import Normaliser
from .optimisation import AnnealedAdam, mean_metrics
from .recurrent_policy import NetworkConfig, RecurrentPolicy, as_trials


@dataclass(frozen=True)
class RecurrentConfig(NetworkConfig, ppo.ActorCriticConfig):
    tasks_per_batch: Count = option(64, "trials in a batch")
    episodes: Count = option(2, "episodes in a trial")
    chunk_steps: Count = option(50, "how many steps back gradients flow through memory")
    gamma: Fraction = option(0.97, "discount")
    gae_lambda: Fraction = option(0.9, "λ of the advantage estimate")
    critic_sees_task: bool = option(False, "give the critic, never the actor, the task's features")
    task_prediction: NonNegative = option(0.0, "weight of an extra output that predicts them")


@dataclass(frozen=True)
class Rl2Config(RecurrentConfig, ppo.PpoConfig):
    pass


ConfigT = TypeVar("ConfigT", bound=RecurrentConfig)


class RecurrentAgent(Agent[ConfigT]):
    """Collects trials and scores their steps. Subclasses say how the gradients are applied."""

    policy: RecurrentPolicy

    def __init__(self, config: ConfigT, problem: Problem) -> None:
        super().__init__(config, problem)
        self.uses_task = config.critic_sees_task or config.task_prediction > 0
        if self.uses_task and not problem.feature_size:
            raise UsageError("agent.critic_sees_task and task_prediction need tasks with features")
        check_continuous_options(config, problem)
        self.policy = RecurrentPolicy(config, problem)
        told = 1 + config.critic_sees_task * problem.feature_size  # and the trial's elapsed share
        sizes = [self.policy.feature_size + told, *config.hidden, 1]
        self.critic = Mlp(sizes, output_gain=0.01, activation=config.activation)
        if config.task_prediction:
            self.predictor = Mlp([config.memory, *config.hidden[:1], problem.feature_size])
        self.normalise_task = Normaliser(problem.feature_size * self.uses_task)
        self.reward_rate = ReturnScale(problem, config.scale_by_class)
        self.optimiser = AnnealedAdam(
            self.parameters(), config.lr, config.max_gradient_norm, config.weight_decay
        )
        self.stages = config.episodes

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        trial = 2 * problem.horizon
        options: dict[str, Any] = {"tasks_per_batch": min(max(12_800 // trial, 16), 256)}
        if problem.discrete:
            options |= {"entropy_bonus": 0.03, "hidden": (64,), "lr": 3e-3, "value_weight": 5.0}
        if "bandit" in problem.kind:  # one episode holds all the pulls
            options |= {"episodes": 1, "gamma": 1.0}
        return options

    def batch_shape(self) -> dict[str, int]:
        return {"tasks_per_batch": self.config.tasks_per_batch, "episodes": self.config.episodes}

    def initial_state(self, tasks: TaskBatch) -> State:
        return self.policy.blank_state(len(tasks))

    def train_step(self, sampler: Sampler, progress: float) -> Metrics:
        tasks = sampler.draw_tasks(self.config.tasks_per_batch)
        state = self.initial_state(tasks)
        episodes = sampler.collect_trial(tasks, self.policy, state, self.config.episodes)
        trials = self.trials(episodes, tasks)
        metrics: Metrics = {}
        if progress > 0:  # the first batch only measures the scale of the inputs
            chunks, explained = self.score(trials, sampler.horizon)
            metrics = self.update(chunks, progress, sampler.rng) | {"explained_variance": explained}
        self.policy.normalise.update(trials["inputs"], trials["mask"])
        return metrics

    def trials(self, episodes: Episodes, tasks: TaskBatch) -> Batch:
        batch = as_trials(episodes, self.config) | {"members": self.reward_rate.members(tasks)}
        if self.uses_task:
            batch["task"] = tasks.features
        return to_device(batch, self.device)

    @torch.no_grad()
    def score(self, trials: Batch, horizon: int) -> tuple[Batch, Tensor]:
        """Chunks with their advantages and starting memories, and the explained variance."""
        config, mask = self.config, trials["mask"]
        count, length = mask.shape
        longest = self.stages * horizon
        time = torch.arange(length, device=mask.device)
        # The critic predicts a reward per step, which the discounted steps left turn into a value.
        powers = config.gamma ** torch.arange(longest, device=mask.device)
        steps_left = powers.cumsum(0).flip(0)[:length]
        steps = {
            "inputs": self.policy.normalise(trials["inputs"]),
            "action": trials["action"],
            "elapsed": (time / longest).expand(count, length).unsqueeze(-1),
            "reach": (steps_left / steps_left[0]).expand(count, length),
            "mask": mask,
        }
        if self.uses_task:
            self.normalise_task.update(trials["task"], mask[:, 0])
            steps["task"] = self.normalise_task(trials["task"]).unsqueeze(1).expand(-1, length, -1)
        span = math.ceil(length / math.ceil(length / config.chunk_steps))
        chunks = {name: _cut(tensor, span) for name, tensor in steps.items()}
        chunks |= self.replay(chunks)

        # Nothing follows a trial's last step, whether its episode terminated or ran out of time.
        discount = config.gamma * pad(mask[:, 1:], (0, 1))
        rate = returns.discounted_sum(trials["reward"], discount) / steps_left
        mean_rate, spread = self.reward_rate.fit(rate, mask, trials["members"])
        usual, unit = steps_left * mean_rate, steps_left[0] * spread
        value = usual + unit * chunks.pop("value").flatten(1)[:, :length]
        advantage = returns.advantages(
            trials["reward"], pad(value, (0, 1)), discount, mask, config.gae_lambda
        )
        chunks["advantage"] = _cut(standardise_by_class(advantage, mask, trials["members"]), span)
        chunks["target"] = _cut((value + advantage - usual) / unit, span)
        explained = returns.explained_variance(advantage, value + advantage, mask)
        return {name: tensor.flatten(0, 1) for name, tensor in chunks.items()}, explained

    def replay(self, chunks: Batch) -> Batch:
        """Run the sampling policy over [trial, chunk, time] again, a bounded piece at a time."""
        count, length, span = chunks["mask"].shape

        def replay_trials(trials: slice) -> Batch:
            memory = chunks["inputs"].new_zeros(trials.stop - trials.start, self.policy.memory_size)
            found = []
            for index in range(length):
                chunk = {name: tensor[trials, index] for name, tensor in chunks.items()}
                features, following = self.policy.remember(chunk["inputs"], memory)
                log_prob = self.policy.distribution(features).log_prob(chunk["action"])
                value = self.value(features, chunk)
                found.append({"memory": memory, "log_prob": log_prob, "value": value})
                memory = following
            return {name: torch.stack([part[name] for part in found], dim=1) for name in found[0]}

        parts = list(parallel.each(replay_trials, self.pieces(count, span), self.device))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def pieces(self, rows: int, span: int) -> list[slice]:
        config = self.config
        width = 4 * config.memory + sum(config.encoder) + 2 * sum(config.hidden)
        # A recurrent step is slow on few rows, so a piece keeps some even if it outgrows the cache.
        return parallel.pieces(rows, span * width, self.device, cpu_rows=64)

    def value(self, features: Tensor, chunks: Batch) -> Tensor:
        told = [chunks["elapsed"], *([chunks["task"]] if self.config.critic_sees_task else [])]
        value: Tensor = self.critic(torch.cat([features, *told], dim=-1))
        return value.squeeze(-1) * chunks["reach"]

    def descend(self, chunks: Batch, progress: float) -> dict[str, Tensor]:
        """One Adam step on these chunks."""
        config, mask = self.config, chunks["mask"]

        def terms_of(rows: slice) -> tuple[dict[str, Tensor], Tensor]:
            part = {name: tensor[rows] for name, tensor in chunks.items()}
            features, _ = self.policy.remember(part["inputs"], part["memory"])
            policy, value = self.policy.distribution(features), self.value(features, part)
            terms = ppo.actor_critic_terms(policy, value, part, config, progress)
            if config.task_prediction:
                prediction = self.predictor(features[..., : config.memory])
                terms["task_loss"] = (prediction - part["task"]).square().mean(-1)
                terms["loss"] = terms["loss"] + config.task_prediction * terms["task_loss"]
            return terms, part["mask"]

        return ppo.descend(terms_of, self.pieces(*mask.shape), mask.sum(), self.optimiser, progress)

    @abstractmethod
    def update(self, chunks: Batch, progress: float, rng: Generator) -> dict[str, Tensor]: ...


def _cut(tensor: Tensor, span: int) -> Tensor:
    """From [trial, time, ...] to [trial, chunk, span, ...], padded with zeros."""
    if missing := -tensor.shape[1] % span:
        tensor = pad(tensor, (0, 0) * (tensor.dim() - 2) + (0, missing))
    return tensor.reshape(len(tensor), -1, span, *tensor.shape[2:])


class Rl2(RecurrentAgent[Rl2Config]):
    """PPO: several epochs over shuffled chunks, each replayed from its stored memory."""

    Config = Rl2Config

    def update(self, chunks: Batch, progress: float, rng: Generator) -> dict[str, Tensor]:
        count, span = chunks["mask"].shape
        records = [
            self.descend({name: tensor[rows] for name, tensor in chunks.items()}, progress)
            for rows in ppo.minibatches(count, span, self.config, rng, self.device)
        ]
        return mean_metrics(records)


class Rl2A2c(RecurrentAgent[RecurrentConfig]):
    """Advantage actor-critic: one step on each batch, with no importance ratio."""

    Config = RecurrentConfig

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        options = super().defaults(problem)
        return options | {"lr": 3e-3, "tasks_per_batch": max(options["tasks_per_batch"] // 2, 16)}

    def update(self, chunks: Batch, progress: float, rng: Generator) -> dict[str, Tensor]:
        metrics = self.descend(chunks, progress)
        del metrics["kl"]  # measured before the only step, so always zero
        return metrics
