"""RL² (Duan et al. 2016; Wang et al. 2016): a recurrent policy trained on whole trials.

    maximise E[Σ γᵗ r_t]     over all the episodes of a trial

A trial is several episodes on one task. Memory and returns both run across its episodes and stop
at its end, so exploring in one episode is paid in the next.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import pad

from metarl.core.episodes import State
from metarl.core.errors import UsageError
from metarl.core.learner import Metrics
from metarl.core.options import Count, Fraction, NonNegative, Range, option
from metarl.core.problem import Problem, TaskBatch
from metarl.rl.agent import Agent
from metarl.sampling.sampler import Pending, Sampler

from ..compute.batches import map_tensors, to_device
from ..compute.lag import Lag
from ..compute.pieces import Pieces
from ..maths import ppo
from ..maths.adam import AnnealedAdam, mean_metrics
from ..maths.distributions import check_continuous_options
from ..networks import Mlp, Normaliser
from ..returns import discounts_spanning, standardise_by_class
from .critic import TrialCritic
from .policy import PolicyConfig, RecurrentPolicy
from .trials import Chunks, Steps, Trials, chunk_length, cut, fit_input_scales, log_probs, trials_of

MAX_WEIGHT = 4.0  # of a step that a lagging policy took


@dataclass(frozen=True)
class Rl2A2cConfig(ppo.ActorCriticConfig, PolicyConfig):
    tasks_per_batch: Count = option(64, "trials in a batch", Range(1 / 4, 2, relative=True))
    episodes: Count = option(2, "episodes in a trial")
    hold_memory: bool = option(False, "episodes past a trial's last start from its memory too")
    chunk_steps: Count = option(50, "how many steps back gradients flow through memory")
    gamma: Fraction = option(0.97, "discount", (0.9, 0.95, 0.97, 0.99, 0.997))
    gae_lambda: Fraction = option(0.9, "λ of the advantage estimate", (0.5, 0.8, 0.9, 0.95, 0.98))
    critic_sees_task: bool = option(False, "give the critic, never the actor, the task's features")
    task_prediction: NonNegative = option(0.0, "weight of an output that predicts those features")
    overlap: bool = option(False, "learn from each batch while the workers play the next")


@dataclass(frozen=True)
class Rl2Config(Rl2A2cConfig, ppo.PpoConfig):
    pass


class Rl2(Agent[Rl2Config]):
    """Trained by PPO. Its state is its memory, so adapting is just playing on."""

    Config = Rl2Config
    policy: RecurrentPolicy
    uses_task = False  # set it in a subclass whose auxiliary loss reads `chunks.task`
    reads_pixels = True
    network_options = tuple(field.name for field in fields(PolicyConfig))
    replaceable = ("critic", "predictor", "normalise_task")
    defaults_on_many_cores: ClassVar = {"overlap": True}

    def __init__(self, config: Rl2Config, problem: Problem) -> None:
        super().__init__(config, problem)
        self.uses_task |= config.critic_sees_task or config.task_prediction > 0
        if self.uses_task and not problem.feature_size:
            raise UsageError("agent.critic_sees_task and task_prediction need tasks with features")
        check_continuous_options(config, problem)
        self.stages, self.holds_state = config.episodes, config.hold_memory
        self.policy = RecurrentPolicy(config, problem, config.episodes * problem.horizon)
        self.critic = TrialCritic(
            self.policy, problem, config.critic_sees_task, config.scale_by_class
        )
        if config.task_prediction:
            self.predictor = Mlp(
                [self.policy.memory_size, *config.hidden[:1], problem.feature_size]
            )
        self.normalise_task = Normaliser(problem.feature_size * self.uses_task)
        self.lag: Lag[RecurrentPolicy] | None = None
        self.pieces = Pieces(
            width=4 * config.memory
            + sum(config.encoder)
            + 2 * sum(config.hidden)
            + problem.pixel_count,
            cpu_rows=8 if problem.pixel_count > 2000 else 64,  # a recurrent step is slow on few
            # A user's code may draw random numbers, which threads would race for.
            threaded=type(self).__module__ == __name__
            and not (config.encoder_module or config.memory_module or config.image_module),
        )

    def configure_optimisers(self) -> None:
        config = self.config
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.optimiser = AnnealedAdam(
            trained, config.lr, config.max_gradient_norm, config.weight_decay
        )
        self.lag = Lag(self.policy) if config.overlap else None  # with a subclass's own parts

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        trial = problem.trial_episodes * problem.horizon
        tasks = min(max(12_800 // trial, 16), 256)
        options: dict[str, Any] = {
            "tasks_per_batch": max(problem.affordable_steps(tasks * trial) // trial, 2),
            "episodes": problem.trial_episodes,
            "hold_memory": problem.trial_episodes > 1,
            "memory_steps": 2 * trial,
            "lr": 1e-3 if problem.images else 3e-3,
        }
        if problem.sparse_rewards:  # a choice may pay an episode later
            gamma, gae_lambda = discounts_spanning(problem.horizon, problem.trial_episodes)
            options |= {"gamma": gamma, "gae_lambda": gae_lambda, "chunk_steps": min(trial, 1000)}
        if not problem.continuous_size:
            options |= {"entropy_bonus": 0.03, "hidden": (64,), "value_weight": 5.0}
        if "bandit" in problem.kind:  # one episode holds all the pulls
            options |= {"episodes": 1, "hold_memory": False, "gamma": 1.0}
        return options

    def batch_shape(self) -> dict[str, int]:
        return {"tasks_per_batch": self.config.tasks_per_batch, "episodes": self.config.episodes}

    def batch_state_size(self) -> int:
        """Each chunk keeps the memory that it starts from."""
        config, state = self.config, self.policy.memory.initial_state(1)
        chunks = 1 + config.episodes * self.problem.horizon // config.chunk_steps
        return config.tasks_per_batch * chunks * sum(value.numel() for value in state.values())

    def initial_state(self, tasks: TaskBatch) -> State:
        return self.policy.initial_state(len(tasks))

    def measure_scales(self, sampler: Sampler) -> None:
        fit_input_scales(self.policy, self.collect(sampler))
        if self.lag:
            self.lag.catch_up(self.policy, sampler.horizon)

    def train_step(self, sampler: Sampler, progress: float) -> Metrics:
        # Beside the workers, it has about half of the cores.
        cores = math.ceil(sampler.jobs / 2) if self.lag else max(sampler.jobs, 2)
        self.pieces = replace(self.pieces, cores=cores)
        trials = self.collect(sampler)
        chunks, explained = self.advantages(trials, sampler.horizon)
        metrics = self.update(chunks, progress, sampler.rng)
        self.policy.normalise.update(trials.inputs, trials.mask)
        return metrics | {"explained_variance": explained}

    # 1. Collect

    def collect(self, sampler: Sampler) -> Trials:
        """One trial on each task, starting from blank memory."""
        if not (self.lag and self.lag.horizon):
            return self.finish(sampler, self.start(sampler, self.policy))
        pending = self.lag.batch(sampler, self.start, self.policy)
        trials = self.finish(sampler, pending)
        log_prob = self.pieces.map(partial(log_probs, self.lag.policy), trials)
        self.lag.catch_up(self.policy, sampler.horizon)
        sampler.horizon = pending.horizon
        return replace(trials, lagged_log_prob=log_prob)

    def start(self, sampler: Sampler, policy: RecurrentPolicy) -> Pending:
        tasks = sampler.draw_tasks(self.config.tasks_per_batch)
        return sampler.start_trial(tasks, policy, self.initial_state(tasks), self.config.episodes)

    def finish(self, sampler: Sampler, pending: Pending) -> Trials:
        episodes, tasks = sampler.finish(pending), pending.tasks
        classes = self.critic.return_scale.classes(tasks)
        task = tasks.features if self.uses_task else None
        return to_device(trials_of(episodes, self.config, classes, task), self.device)

    # 2. Advantages

    @torch.no_grad()
    def advantages(self, trials: Trials, horizon: int) -> tuple[Chunks, Tensor]:
        """GAE over whole trials, cut into chunks, and the variance that the critic explained."""
        config, mask, (count, length) = self.config, trials.mask, trials.shape
        longest = config.episodes * horizon
        time = torch.arange(longest, device=self.device)
        steps_left = (config.gamma**time).cumsum(0).flip(0)[:length]
        task = None
        if trials.task is not None:
            self.normalise_task.update(trials.task, mask[:, 0])
            task = self.normalise_task(trials.task).unsqueeze(1).expand(-1, length, -1)
        steps = Steps(
            self.policy.normalise(trials.inputs),
            trials.action,
            trials.reward,
            mask,
            elapsed=(time[:length] / longest).expand(count, length).unsqueeze(-1),
            remaining=(steps_left / steps_left[0]).expand(count, length),
            task=task,
            pixels=trials.pixels,
        )
        in_chunks = partial(cut, length=chunk_length(length, config.chunk_steps))
        steps = steps.map(in_chunks)
        memory, log_prob, value = self.pieces.map(self.replay, steps)

        # Nothing follows a trial's last step, whether its episode terminated or ran out of time.
        discount = config.gamma * pad(mask[:, 1:], (0, 1))
        value, steps_left = pad(value.flatten(1)[:, :length], (0, 1)), pad(steps_left, (0, 1))
        gae = self.critic.return_scale.gae(
            value, trials.reward, discount, mask, trials.classes, config.gae_lambda, steps_left
        )
        advantage = in_chunks(standardise_by_class(gae.advantage, mask, trials.classes))
        if trials.lagged_log_prob is not None:
            # PPO still clips around the latest policy, and π_old / π_lagged weighs each step
            # (Hilton et al. 2022).
            advantage *= (log_prob - in_chunks(trials.lagged_log_prob)).exp().clamp(max=MAX_WEIGHT)
        chunks = Chunks(
            **vars(steps),
            memory=memory,
            log_prob=log_prob,
            advantage=advantage,
            value_target=in_chunks(gae.value_target),
        )
        return chunks.map(lambda tensor: tensor.flatten(0, 1)), gae.explained_variance

    def replay(self, steps: Steps) -> tuple[State, Tensor, Tensor]:
        """For [trial, chunk, time] steps: each chunk's starting memory, log π_old and values."""
        trials, chunks, _ = steps.mask.shape
        with self.device:
            memory = self.policy.memory.initial_state(trials)
        found = []
        for chunk in (steps[:, index] for index in range(chunks)):
            features, following = self.policy(chunk.inputs, memory, chunk.pixels)
            log_prob = self.policy.distribution(features, chunk.inputs).log_prob(chunk.action)
            found.append((memory, log_prob, self.critic(features, chunk)))
            memory = following
        return map_tensors(lambda *by_chunk: torch.stack(by_chunk, dim=1), *found)

    # 3. Loss

    def loss(self, chunks: Chunks, progress: float) -> dict[str, Tensor]:
        """L = L_π + c_v (V − V̂)² − c_e H(π) + c_f (f − f̂)² at each step, beside its terms."""
        features, _ = self.policy(chunks.inputs, chunks.memory, chunks.pixels)
        policy = self.policy.distribution(features, chunks.inputs)
        value = self.critic(features, chunks)
        log_prob = policy.log_prob(chunks.action)
        log_ratio = (log_prob - chunks.log_prob).where(chunks.mask, 0)
        policy_loss = self.policy_loss(log_prob, log_ratio, chunks.advantage)
        error = value - chunks.value_target
        terms = ppo.actor_critic_loss(policy_loss, policy, error, self.config, progress)

        remembered = features[..., : self.policy.memory_size]
        if self.config.task_prediction:
            terms["task_loss"] = (self.predictor(remembered) - chunks.task).square().mean(-1)
            terms["loss"] = terms["loss"] + self.config.task_prediction * terms["task_loss"]
        if (extra := self.auxiliary_loss(chunks, remembered)) is not None:
            if extra.shape not in ((), chunks.mask.shape):
                raise UsageError(f"auxiliary_loss must be [chunk, time], not {list(extra.shape)}")
            terms["auxiliary_loss"] = extra.expand(chunks.mask.shape)
            terms["loss"] = terms["loss"] + extra
        return terms | {"kl": ppo.sampled_kl(log_ratio.detach())}

    def policy_loss(self, log_prob: Tensor, log_ratio: Tensor, advantage: Tensor) -> Tensor:
        """L_π = −min(ρ A, clip(ρ, 1 ± ε) A)."""
        return -ppo.clipped_objective(log_ratio, advantage, self.config.clip)

    def auxiliary_loss(self, chunks: Chunks, memory: Tensor) -> Tensor | None:
        """Override this to add a [chunk, time] loss on the memory's [chunk, time, unit] output."""
        return None

    # 4. Update

    def update(self, chunks: Chunks, progress: float, rng: Generator) -> dict[str, Tensor]:
        """Several epochs over shuffled chunks, each replayed from its stored memory."""
        minibatches = ppo.minibatches(*chunks.shape, self.config, rng, self.device)
        return mean_metrics([self.gradient_step(chunks[rows], progress) for rows in minibatches])

    def gradient_step(self, chunks: Chunks, progress: float) -> dict[str, Tensor]:
        loss = partial(self.loss, progress=progress)
        terms = self.pieces.backward_steps(loss, chunks, self.optimiser.parameters)
        return terms | {"gradient_norm": self.optimiser.annealed_step(progress)}


class Rl2A2c(Rl2):
    """Trained by advantage actor-critic, as in Wang et al.: one step on each batch."""

    Config = Rl2A2cConfig  # type: ignore[assignment]
    defaults_on_many_cores: ClassVar = {}

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        options = super().defaults(problem)
        tasks = options["tasks_per_batch"]
        return options | {"tasks_per_batch": max(tasks // 2, min(tasks, 16))}

    def policy_loss(self, log_prob: Tensor, log_ratio: Tensor, advantage: Tensor) -> Tensor:
        """L_π = −log π A."""
        return -log_prob * advantage

    def update(self, chunks: Chunks, progress: float, rng: Generator) -> dict[str, Tensor]:
        metrics = self.gradient_step(chunks, progress)
        del metrics["kl"]  # measured before the only step, so always zero
        return metrics
