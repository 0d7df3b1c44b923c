"""PEARL (Rakelly et al. 2019): infer the task from a set of transitions, and act on a sample.

    q(z | c) ∝ N(0, I) Πₙ N(μ(cₙ), σ²(cₙ))      z ~ q is drawn at the start of each episode
    L        = L_Q + β KL(q ‖ N(0, I))          for the encoder; soft actor-critic reads (s, z)

The context c of a replayed trial is drawn from the episodes before its last, as it is in a test.
"""

from dataclasses import dataclass, fields
from typing import Annotated, Any

import torch
from msgspec import Meta
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import pad, softplus

from metarl.core.episodes import State
from metarl.core.options import Natural, NonNegative, Positive, Range, Width, Widths, option
from metarl.core.policy import Policy
from metarl.core.problem import Problem, TaskBatch

from ..compute.batches import to_device
from ..maths.beliefs import kl_from_prior, product_of_gaussians
from ..maths.distributions import Gaussian, Noise, check_continuous_options
from ..maths.sac import following
from ..memory.inputs import InputConfig, input_vector, next_outcome, no_outcome
from ..memory.off_policy import OffPolicyAgent
from ..memory.replay import TimedTrials, TrialStore
from ..memory.soft_actor_critic import Horizons, SacConfig, SoftActorCritic, sac_defaults
from ..networks import Mlp, Normaliser
from ..networks.images import IMAGE_MODULE, image_encoder, perceived_size, with_features
from ..networks.mlp import Activation
from ..networks.soft_policy import SquashedActor
from ..returns import discounts_spanning


@dataclass(frozen=True)
class PearlPolicyConfig(InputConfig):
    latent: Width = option(5, "size of z", (4, 8, 16))
    encoder: Widths = option((64, 64), "widths of the context encoder's hidden layers")
    image_module: str = option("", IMAGE_MODULE)
    hidden: Widths = option(
        (128, 128),
        "widths of the actor's hidden layers",
        ((64,), (64, 64), (128, 128), (64, 64, 64)),
    )
    activation: Activation = option("relu", "tanh or relu, between those layers", ("tanh", "relu"))
    action_scale: Positive = option(
        0.5,
        "initial action noise, before it is squashed into the box",
        Range(1 / 2, 2, relative=True),
    )


@dataclass(frozen=True)
class PearlConfig(SacConfig, PearlPolicyConfig):
    episodes: Annotated[int, Meta(ge=2)] = option(2, "episodes in a trial")
    context_steps: Natural = option(64, "transitions in a replayed context; 0 takes them all")
    kl_weight: NonNegative = option(
        1e-5, "β, beside the critics' error in standard units", Range(1 / 30, 30, relative=True)
    )
    encoder_lr: Positive = option(
        3e-3,
        "Adam's rate for the encoder, which steps once in a pass",
        Range(1 / 4, 4, relative=True),
    )


class PosteriorSampling(Policy):
    """Its state is the last step's outcome, the posterior's two sums, and this episode's z."""

    takes_noise = True

    def __init__(self, config: PearlPolicyConfig, problem: Problem) -> None:
        super().__init__()
        self.config, self.problem, self.extra_noise = config, problem, config.latent
        self.no_outcome = no_outcome(1, config, problem)
        inputs = input_vector(torch.zeros(1, problem.observation_size), self.no_outcome, config)
        self.normalise = Normaliser(inputs.shape[1], unchanged=problem.mask_columns)
        self.images = image_encoder(problem, config.image_module)
        self.state_size = perceived_size(problem)
        transition = inputs.shape[1] + 2 * self.state_size - problem.observation_size
        self.encoder = Mlp([transition, *config.encoder, 2 * config.latent], activation="relu")
        self.feature_size = self.state_size + config.latent
        self.actor = SquashedActor(
            self.feature_size, config.hidden, config.activation, config.action_scale, problem
        )

    def initial_state(self, tasks: int) -> State:
        sizes = dict.fromkeys(("precision", "weighted_mean", "z"), self.config.latent)
        sizes |= {"last_seen": self.state_size, "has_acted": 1}
        blank = self.no_outcome | {name: torch.zeros(1, size) for name, size in sizes.items()}
        return {name: value.repeat(tasks, 1) for name, value in blank.items()}

    def perceive(self, inputs: Tensor, pixels: Tensor | None) -> Tensor:
        """s, from the normalised inputs."""
        return with_features(inputs[..., : self.problem.observation_size], pixels, self.images)

    def factors(self, before: Tensor, inputs: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        """1/σ² and μ/σ² for each transition (s, a, r, s′). `inputs` are those that show s′."""
        outcome = inputs[..., self.problem.observation_size :]
        mean, precision = self.encoder(torch.cat([before, outcome, after], -1)).chunk(2, dim=-1)
        precision = softplus(precision)
        return precision, mean * precision

    def act(
        self, observation: Tensor, state: State, rng: Noise, pixels: Tensor | None = None
    ) -> tuple[Tensor, State]:
        inputs = self.normalise(input_vector(observation[:, 0], state, self.config))
        seen = self.perceive(inputs, None if pixels is None else pixels[:, 0])
        precision, weighted_mean = self.factors(state["last_seen"], inputs, seen)
        precision = state["precision"].addcmul(precision, state["has_acted"])
        weighted_mean = state["weighted_mean"].addcmul(weighted_mean, state["has_acted"])

        action_noise = z_noise = rng
        if isinstance(rng, Tensor):
            action_noise, z_noise = rng.split([self.problem.action_size, self.extra_noise], dim=-1)
        drawn = product_of_gaussians(precision, weighted_mean).sample(z_noise)
        z = drawn.where(state["elapsed"] == 0, state["z"])
        allowed = inputs[..., self.problem.mask_columns] > 0.5 if self.problem.masked else None
        action = self.actor(torch.cat([seen, z], dim=-1), allowed).sample(action_noise)

        state = state | {"precision": precision, "weighted_mean": weighted_mean, "z": z}
        state |= {"last_seen": seen, "has_acted": torch.ones_like(state["has_acted"])}
        if self.config.needs_last_observation:
            state["observation"] = observation[:, 0].clone()
        return action.unsqueeze(1), state

    def observe(self, state: State, action: Tensor, reward: Tensor, ended: Tensor) -> State:
        return state | next_outcome(state, action[:, 0], reward, ended, self.config.reward_unit)


class Pearl(OffPolicyAgent[PearlConfig]):
    Config = PearlConfig
    policy: PosteriorSampling
    network_options = tuple(field.name for field in fields(PearlPolicyConfig))

    def __init__(self, config: PearlConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        check_continuous_options(config, problem)
        self.stages = config.episodes
        self.policy = PosteriorSampling(config, problem)
        self.sac = SoftActorCritic(config, problem, self.policy.feature_size, problem.horizon)
        self.replay_store = TrialStore(config.replay_steps, problem, config.episodes)

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        options = sac_defaults(problem, max(problem.trial_episodes, 2))
        if problem.sparse_rewards:  # a sample of the context might miss the one reward
            options["gamma"], _ = discounts_spanning(problem.horizon, episodes=1)
            options |= {"context_steps": 0, "n_steps": max(problem.horizon // 4, 3)}
        return options

    def initial_state(self, tasks: TaskBatch) -> State:
        return self.policy.initial_state(len(tasks))

    def horizons(self, trials: TimedTrials) -> Horizons:
        """An episode is played as if its z were the task, so its values stop at its end."""
        goes_on = following(trials.mask) & (following(trials.episode) == trials.episode)
        return Horizons(self.config.gamma * goes_on, trials.time_left)

    def features(
        self, trials: TimedTrials, inputs: Tensor, rng: Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        seen = self.policy.perceive(inputs, trials.pixels)
        belief = self.posterior(trials, inputs, seen, rng)
        noise = torch.from_numpy(rng.standard_normal(belief.mean.shape, "float32"))
        z = belief.sample(to_device(noise, self.device))
        kl = kl_from_prior(belief).mean()
        features = torch.cat([seen, z.unsqueeze(1).expand(-1, seen.shape[1], -1)], dim=-1)
        return features, {"loss": self.config.kl_weight * kl, "belief_kl": kl}

    def posterior(
        self, trials: TimedTrials, inputs: Tensor, seen: Tensor, rng: Generator
    ) -> Gaussian:
        """q(z | c) for each trial. Transition t shows its outcome in the inputs of step t + 1."""
        explored = following(trials.mask) & (trials.episode < self.config.episodes - 1)
        later = (pad(tensor[:, 1:], (0, 0, 0, 1)) for tensor in (inputs, seen))
        context = [seen, *later, explored.unsqueeze(-1)]
        if 0 < self.config.context_steps < explored.shape[1]:
            luck = to_device(torch.from_numpy(rng.random(explored.shape, "float32")), self.device)
            chosen = (luck + explored).topk(self.config.context_steps).indices.unsqueeze(-1)
            context = [tensor.take_along_dim(chosen, dim=1) for tensor in context]
        *transition, counts = context
        return product_of_gaussians(
            *((x * counts).sum(1) for x in self.policy.factors(*transition))
        )
