"""What `rl2-sac` and `pearl` share: collect a few trials, store them, and replay many."""

from abc import abstractmethod
from typing import Any

from numpy.random import Generator
from torch import Tensor

from metarl.core.learner import Metrics
from metarl.rl.agent import Agent
from metarl.sampling.sampler import Sampler
from metarl.tasks import TaskDistribution

from ..compute.batches import to_device
from ..maths.adam import AnnealedAdam, mean_metrics
from .replay import TimedTrials, TrialStore, timed
from .soft_actor_critic import Horizons, SoftActorCritic
from .trials import fit_input_scales, trials_of


class OffPolicyAgent[ConfigT](Agent[ConfigT]):
    config: Any
    policy: Any  # with an `actor`; all its other weights make the actor's and critics' features
    sac: SoftActorCritic
    replay_store: TrialStore
    default_steps = 1_000_000
    uses_task = False
    reads_pixels = True
    replaceable = ("sac",)

    @abstractmethod
    def horizons(self, trials: TimedTrials) -> Horizons: ...

    @abstractmethod
    def features(
        self, trials: TimedTrials, inputs: Tensor, rng: Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """[trial, time, feature] from normalised inputs, and metrics. A "loss" is added to L_Q."""

    def configure_optimisers(self) -> None:
        config, actor = self.config, set(self.policy.actor.parameters())
        self.sac.configure_optimisers(self.policy.actor)
        rest = [p for p in self.policy.parameters() if p.requires_grad and p not in actor]
        settings = config.encoder_lr, config.max_gradient_norm, config.weight_decay
        self.optimiser = AnnealedAdam(rest, *settings) if rest else None

    def batch_shape(self) -> dict[str, int]:
        return {"tasks_per_batch": self.config.tasks_per_batch, "episodes": self.config.episodes}

    def scoring_cost(self, tasks: TaskDistribution) -> float:
        return super().scoring_cost(tasks) / 10  # training is mostly replay

    def measure_scales(self, sampler: Sampler) -> None:
        self.collect(sampler)

    def train_step(self, sampler: Sampler, progress: float) -> Metrics:
        owed, records = self.config.reuse * self.collect(sampler), []
        while owed > 0:
            steps = min(self.config.pass_steps, owed)
            trials = self.replay_store.sample_trials(steps, sampler.rng)
            records.append(self.update(trials, progress, sampler.rng))
            owed -= max(steps, int(trials.mask.sum()))
        return mean_metrics(records)

    def collect(self, sampler: Sampler) -> int:
        """Store a trial on each of a batch of tasks, and return how many steps they took."""
        tasks = sampler.draw_tasks(self.config.tasks_per_batch)
        state = self.initial_state(tasks)
        episodes = sampler.collect_trial(tasks, self.policy, state, self.config.episodes)
        classes, task = (
            self.sac.return_scale.classes(tasks),
            tasks.features if self.uses_task else None,
        )
        trials = timed(trials_of(episodes, self.config, classes, task), episodes, sampler.horizon)
        self.replay_store.add_trials(trials)
        self.fit_scales(*to_device((trials, self.horizons(trials)), self.device))
        return int(trials.mask.sum())

    def fit_scales(self, trials: TimedTrials, horizons: Horizons) -> None:
        fit_input_scales(self.policy, trials)
        self.sac.fit_scale(trials, horizons)

    def update(self, trials: TimedTrials, progress: float, rng: Generator) -> dict[str, Tensor]:
        real_steps = trials.mask.flatten().nonzero()[:, 0]
        trials, horizons = to_device((trials, self.horizons(trials)), self.device)
        inputs = self.policy.normalise(trials.inputs)
        features, terms = self.features(trials, inputs, rng)
        allowed = inputs[..., self.problem.mask_columns] > 0.5 if self.problem.masked else None
        loss, metrics = self.sac.learn(
            self.policy.actor, features, allowed, trials, horizons, real_steps, progress, rng
        )
        if self.optimiser:
            metrics["gradient_norm"] = self.optimiser.descend(loss + terms.pop("loss", 0), progress)
        return metrics | terms
