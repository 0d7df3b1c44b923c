"""VariBAD (Zintgraf et al. 2020): learn a belief about the task, and act on state and belief.

q_t   = N(μ_t, σ_t²) = encoder(x_0, …, x_t)
L_VAE = Σ_t [ Σ_i error(step i | m ~ q_t) + β KL(q_t ‖ q_{t−1}) ]     over past and future i
π(a | s_t, μ_t, σ_t) is trained by PPO, whose gradient never reaches the encoder
"""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import pad

from metarl.core.episodes import State
from metarl.core.errors import UsageError
from metarl.core.learner import Metrics
from metarl.core.options import Count, Fraction, NonNegative, Positive, Range, Widths, option
from metarl.core.problem import Problem, TaskBatch
from metarl.rl.agent import Agent
from metarl.sampling.sampler import Sampler

from ..compute.batches import Batch, pack, to_device
from ..compute.pieces import Pieces
from ..maths import ppo
from ..maths.adam import AnnealedAdam, mean_metrics
from ..maths.beliefs import kl_chain
from ..maths.distributions import Gaussian, check_continuous_options
from ..memory.replay import TimedTrials, TrialStore, affordable_replay_steps, timed
from ..memory.rl2 import Rl2
from ..memory.trials import fit_input_scales, trials_of
from ..networks import Mlp, Normaliser
from ..networks.return_scale import ReturnScale
from ..returns import masked_mean, standardise_by_class
from .belief_policy import BeliefPolicy, BeliefPolicyConfig
from .hyperx import HyperX, HyperXConfig


@dataclass(frozen=True)
class VaribadConfig(HyperXConfig, ppo.PpoConfig, BeliefPolicyConfig):
    tasks_per_batch: Count = option(64, "trials in a batch", Range(1 / 4, 2, relative=True))
    episodes: Count = option(2, "episodes in a trial")
    hold_memory: bool = option(False, "episodes past a trial's last start from its belief too")
    gamma: Fraction = option(0.97, "discount", (0.9, 0.95, 0.97, 0.99, 0.997))
    gae_lambda: Fraction = option(0.9, "λ of the advantage estimate", (0.5, 0.8, 0.9, 0.95, 0.98))
    decoder: Widths = option((64, 32), "widths of each decoder's hidden layers")
    reward_weight: NonNegative = option(1.0, "weight of the reward decoder's squared error")
    reward_from_state: bool = option(False, "decode a reward from the next state alone")
    state_weight: NonNegative = option(0.0, "weight of the state decoder's squared error")
    kl_weight: NonNegative = option(0.1, "β", Range(1 / 30, 30, relative=True))
    vae_lr: Positive = option(
        6e-3,
        "Adam's rate for the encoder and decoders, annealed to zero",
        Range(1 / 4, 4, relative=True),
    )
    reuse: Positive = option(1.0, "steps that the autoencoder replays for each step collected")
    replay_steps: Count = option(1_000_000, "the latest steps that are kept for replay")
    pass_steps: Count = option(3200, "steps of whole trials in each update of the autoencoder")


@dataclass(frozen=True)
class Steps(Batch):
    """What PPO learns from. Each is [step, 1, ...], since no step needs another."""

    features: Tensor  # state and belief
    inputs: Tensor
    clock: Tensor  # the discounted steps left, and the steps gone, as shares of the most
    action: Tensor
    mask: Tensor
    log_prob: Tensor
    advantage: Tensor
    value_target: Tensor


class Varibad(Agent[VaribadConfig]):
    Config = VaribadConfig
    policy: BeliefPolicy
    replay_store: TrialStore
    reads_pixels = True
    network_options = (*(field.name for field in fields(BeliefPolicyConfig)), "decoder")
    replaceable = ("critic", "decoders", "hyperx")

    def __init__(self, config: VaribadConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        check_continuous_options(config, problem)
        if not (config.reward_weight or config.state_weight):
            raise UsageError(
                "agent.reward_weight and state_weight are both 0, so nothing is decoded"
            )
        if (config.state_weight or config.reward_from_state) and not problem.observation_size:
            raise UsageError(
                "agent.state_weight and reward_from_state need observations that are not all images"
            )
        self.stages, self.holds_state = config.episodes, config.hold_memory
        self.policy = BeliefPolicy(config, problem, config.episodes * problem.horizon)
        features, state = self.policy.feature_size, problem.observation_size
        self.critic = Mlp([features + 1, *config.hidden, 1], 0.01, config.activation)
        self.return_scale = ReturnScale(problem, config.scale_by_class)
        given = config.latent + self.policy.state_size + problem.action_size
        self.decoders = nn.ModuleDict()
        if config.reward_weight:
            inputs = state + (config.latent if config.reward_from_state else given)
            self.decoders["reward"] = Mlp([inputs, *config.decoder, 1], activation="relu")
        if config.state_weight:
            self.decoders["state"] = Mlp([given, *config.decoder, state], activation="relu")
        self.reward_scale = ReturnScale(problem, by_class=False)
        self.change_scale = Normaliser(state)
        self.hyperx = HyperX(config, features)
        self.replay_store = TrialStore(config.replay_steps, problem, config.episodes)
        self.pieces = Pieces(width=2 * sum(config.hidden) + 1)

    def configure_optimisers(self) -> None:
        config, policy = self.config, self.policy
        settings = config.max_gradient_norm, config.weight_decay
        acting = [*policy.head.parameters(), *([] if policy.log_std is None else [policy.log_std])]
        self.optimiser = AnnealedAdam([*acting, *self.critic.parameters()], config.lr, *settings)
        encoder = [p for p in policy.parameters() if p.requires_grad and p not in set(acting)]
        vae = [*encoder, *self.decoders.parameters()]
        self.vae_optimiser = AnnealedAdam(vae, config.vae_lr, *settings)

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        options = Rl2.defaults(problem)
        options.pop("chunk_steps", None)
        trial = options["episodes"] * problem.horizon
        return options | {
            "hidden": (64, 64),
            "state_weight": 1.0 if problem.observation_size else 0.0,
            "replay_steps": affordable_replay_steps(1_000_000, problem),
            "pass_steps": 1024 if problem.images else min(max(6 * trial, 1024), 8192),
        }

    def batch_shape(self) -> dict[str, int]:
        return {"tasks_per_batch": self.config.tasks_per_batch, "episodes": self.config.episodes}

    def initial_state(self, tasks: TaskBatch) -> State:
        return self.policy.initial_state(len(tasks))

    def measure_scales(self, sampler: Sampler) -> None:
        self.fit_scales(self.collect(sampler))

    def train_step(self, sampler: Sampler, progress: float) -> Metrics:
        config, rng = self.config, sampler.rng
        trials = self.collect(sampler)
        steps, metrics = self.advantages(trials, sampler.horizon, progress)
        loss, records = partial(self.ppo_loss, progress=progress), []
        for rows in ppo.minibatches(*steps.shape, config, rng, self.device):
            terms = self.pieces.backward_steps(loss, steps[rows], self.optimiser.parameters)
            records.append(terms | {"gradient_norm": self.optimiser.annealed_step(progress)})
        metrics |= mean_metrics(records) | self.hyperx.update(steps.features, steps.mask, rng)

        updates = max(round(config.reuse * sampler.tally.steps / config.pass_steps), 1)
        records = []
        for _ in range(updates):
            terms = self.vae_loss(self.replay_store.sample_trials(config.pass_steps, rng), rng)
            self.vae_optimiser.descend(terms["vae_loss"], progress)
            records.append(terms)
        self.fit_scales(trials)
        return metrics | mean_metrics(records)

    # 1. Collect

    def collect(self, sampler: Sampler) -> TimedTrials:
        tasks = sampler.draw_tasks(self.config.tasks_per_batch)
        state = self.initial_state(tasks)
        episodes = sampler.collect_trial(tasks, self.policy, state, self.config.episodes)
        played = trials_of(episodes, self.config, self.return_scale.classes(tasks), task=None)
        after, _ = pack(episodes.observation[:, :, 1:], episodes.mask)
        trials = replace(timed(played, episodes, sampler.horizon), next_observation=after)
        self.replay_store.add_trials(trials)
        return to_device(trials, self.device)

    def fit_scales(self, trials: TimedTrials) -> None:
        fit_input_scales(self.policy, trials)
        self.reward_scale.update(trials.reward.unsqueeze(-1), trials.mask)
        if "state" in self.decoders:
            self.change_scale.update(self._change(trials), trials.mask)

    # 2. The autoencoder

    def vae_loss(self, trials: TimedTrials, rng: Generator) -> dict[str, Tensor]:
        """L_VAE / T², with one t drawn for each step i in place of the sum over all of them."""
        lengths = trials.mask.sum(1, keepdim=True)
        when = torch.from_numpy(rng.integers(lengths.numpy(), size=trials.shape))
        noise = torch.from_numpy(
            rng.standard_normal((*trials.shape, self.config.latent), "float32")
        )
        trials, lengths, when, noise = to_device((trials, lengths, when, noise), self.device)

        beliefs, states = self.policy.beliefs(self.policy.normalise(trials.inputs), trials.pixels)
        then = (x.take_along_dim(when.unsqueeze(-1), dim=1) for x in beliefs.parameters)
        errors = self.errors(Gaussian(*then).sample(noise), states, trials)
        kl = kl_chain(beliefs)
        loss = self.weighted(errors) + self.config.kl_weight * kl / lengths
        terms = {f"{name}_error": error for name, error in errors.items()}
        terms |= {"vae_loss": loss, "belief_kl": kl}
        return {name: masked_mean(term, trials.mask) for name, term in terms.items()}

    def errors(self, latent: Tensor, states: Tensor, trials: TimedTrials) -> dict[str, Tensor]:
        """Each decoder's [trial, time] squared error, in standard units."""
        assert trials.next_observation is not None
        after = self.policy.normalise_observation(trials.next_observation)
        given, errors = torch.cat([latent, states, trials.action.clamp(-1, 1)], dim=-1), {}
        if "reward" in self.decoders:
            known = latent if self.config.reward_from_state else given
            reward = self.decoders["reward"](torch.cat([known, after], dim=-1))
            errors["reward"] = reward - self.reward_scale(trials.reward.unsqueeze(-1))
        if "state" in self.decoders:
            change = self.change_scale(self._change(trials))
            errors["state"] = self.decoders["state"](given) - change
        return {name: error.square().mean(-1) for name, error in errors.items()}

    def _change(self, trials: TimedTrials) -> Tensor:
        """s′ − s. Tasks differ far more in this, for its size, than in s′."""
        assert trials.next_observation is not None
        return trials.next_observation - trials.inputs[..., : self.problem.observation_size]

    def weighted(self, errors: dict[str, Tensor]) -> Tensor:
        weights = {"reward": self.config.reward_weight, "state": self.config.state_weight}
        return torch.stack([weights[name] * error for name, error in errors.items()]).sum(0)

    @torch.no_grad()
    def expected_rewards(self, state: State, observation: Tensor) -> Tensor | None:
        """A decoder that sees actions learns that the agent stays only where it is paid."""
        if "reward" not in self.decoders or not self.config.reward_from_state:
            return None
        belief = self.policy.belief_in(state)
        noise = torch.randn(32, 1, self.config.latent, generator=torch.Generator().manual_seed(0))
        place = self.policy.normalise_observation(observation).expand(len(noise), -1, -1)
        latent = belief.sample(noise).expand(-1, len(observation), -1)
        reward: Tensor = self.decoders["reward"](torch.cat([latent, place], dim=-1)).mean((0, 2))
        return reward * self.reward_scale.scale + self.reward_scale.shift

    # 3. The policy

    @torch.no_grad()
    def advantages(
        self, trials: TimedTrials, horizon: int, progress: float
    ) -> tuple[Steps, dict[str, Tensor]]:
        """GAE over whole trials. Beliefs are computed once, since PPO does not change them."""
        config, mask, (count, length) = self.config, trials.mask, trials.shape
        inputs = self.policy.normalise(trials.inputs)
        beliefs, states = self.policy.beliefs(inputs, trials.pixels)
        features = self.policy.state_and_belief(states, beliefs, inputs)
        reward = trials.reward
        if config.novelty_bonus or config.surprise_bonus:
            surprise = self.weighted(self.errors(beliefs.mean, states, trials))
            bonus = self.hyperx.bonus(features, surprise, mask, progress)
            reward = reward + self.reward_scale.scale * bonus

        time = torch.arange(config.episodes * horizon, device=self.device)
        steps_left = (config.gamma**time).cumsum(0).flip(0)[:length]
        clock = torch.stack([steps_left / steps_left[0], time[:length] / len(time)], dim=-1)
        clock = clock.expand(count, -1, -1)
        value, discount = self.value(features, clock), config.gamma * pad(mask[:, 1:], (0, 1))
        gae = self.return_scale.gae(
            pad(value, (0, 1)),
            reward,
            discount,
            mask,
            trials.classes,
            config.gae_lambda,
            pad(steps_left, (0, 1)),
        )
        log_prob = self.policy.distribution(features, inputs).log_prob(trials.action)
        advantage = standardise_by_class(gae.advantage, mask, trials.classes)
        steps = Steps(
            features, inputs, clock, trials.action, mask, log_prob, advantage, gae.value_target
        )
        steps = steps.map(lambda tensor: tensor.flatten(0, 1).unsqueeze(1))
        return steps, {"explained_variance": gae.explained_variance}

    def value(self, features: Tensor, clock: Tensor) -> Tensor:
        """The critic gives a reward per step, which the steps left turn into a value."""
        rate: Tensor = self.critic(torch.cat([features, clock[..., 1:]], dim=-1))
        return rate.squeeze(-1) * clock[..., 0]

    def ppo_loss(self, steps: Steps, progress: float) -> dict[str, Tensor]:
        policy = self.policy.distribution(steps.features, steps.inputs)
        log_ratio = (policy.log_prob(steps.action) - steps.log_prob).where(steps.mask, 0)
        policy_loss = -ppo.clipped_objective(log_ratio, steps.advantage, self.config.clip)
        error = self.value(steps.features, steps.clock) - steps.value_target
        terms = ppo.actor_critic_loss(policy_loss, policy, error, self.config, progress)
        return terms | {"kl": ppo.sampled_kl(log_ratio.detach())}
