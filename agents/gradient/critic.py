"""A value network for feed-forward policies. It only trains, so it may see the task's features."""

import math
from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor, nn

from metarl.core.episodes import Episodes
from metarl.core.problem import Problem, TaskBatch

from .. import returns
from ..compute.batches import Batch, pack, to_device
from ..maths.adam import AnnealedAdam
from ..mlp_policy import MlpPolicy
from ..networks import Mlp, Normaliser
from ..networks.images import perceived_size
from ..networks.normaliser import CLIP
from ..networks.return_scale import Advantages, ReturnScale
from .inner_loop import InnerLoopConfig


@dataclass(frozen=True)
class EpisodeRows(Batch):
    """An episode in each row."""

    observation: Tensor  # [row, time + 1, observation]
    pixels: Tensor | None  # [row, time + 1, pixel]
    action: Tensor  # [row, time, action]
    reward: Tensor  # [row, time]
    discount: Tensor  # [row, time]
    mask: Tensor  # [row, time]
    features: Tensor  # [row, feature]
    classes: Tensor  # [row, class]


class Critic(nn.Module):
    """V(s, task, elapsed time), in standard units."""

    def __init__(self, config: InnerLoopConfig, problem: Problem, scale_by_class: bool) -> None:
        super().__init__()
        self.config, self.problem = config, problem
        inputs = perceived_size(problem) + problem.feature_size + 1
        self.network = Mlp([inputs, *config.hidden, 1], output_gain=0.01)
        self.normalise_task = Normaliser(problem.feature_size)
        self.return_scale = ReturnScale(problem, scale_by_class)

    def forward(self, inputs: Tensor) -> Tensor:
        value: Tensor = self.network(inputs)
        return value.squeeze(-1)

    def rows(self, episodes: Episodes, tasks: TaskBatch) -> EpisodeRows:
        mask = episodes.mask
        features = tasks.features if self.problem.feature_size else torch.zeros(len(tasks), 0)
        return EpisodeRows(
            observation=episodes.seen.flatten(0, 1),
            pixels=None if episodes.pixels is None else episodes.pixels.flatten(0, 1),
            action=episodes.action.where(mask.unsqueeze(-1), 0).flatten(0, 1),
            reward=episodes.reward.where(mask, 0).flatten(0, 1),
            discount=returns.episode_discounts(episodes, self.config.gamma).flatten(0, 1),
            mask=mask.flatten(0, 1),
            features=features.repeat_interleave(mask.shape[1], dim=0),
            classes=self.return_scale.classes(tasks).repeat_interleave(mask.shape[1], dim=0),
        )

    @torch.no_grad()
    def advantages(
        self, rows: EpisodeRows, policy: MlpPolicy, stage: int = 0
    ) -> tuple[Tensor, Advantages]:
        """Its [row, time, input] inputs and GAE. It sees observations as the `policy` does."""
        normalised = policy.perceive(policy.normalise(rows.observation), rows.pixels)
        count, steps, _ = normalised.shape
        elapsed = stage + torch.arange(steps, device=normalised.device) / self.problem.horizon
        task = self.normalise_task(rows.features).unsqueeze(1).expand(-1, steps, -1)
        inputs = torch.cat([normalised, task, elapsed.expand(count, -1).unsqueeze(-1)], dim=-1)
        gae = self.return_scale.gae(
            self(inputs),
            rows.reward,
            rows.discount,
            rows.mask,
            rows.classes,
            self.config.gae_lambda,
        )
        return inputs[:, :-1], gae._replace(value_target=gae.value_target.clamp(-CLIP, CLIP))


class SeparateCritic(Critic):
    """With an optimiser of its own, for MAML's outer step."""

    EPOCHS, MINIBATCH_STEPS, LR = 3, 500, 1e-3

    def configure_optimiser(self) -> None:
        self.optimiser = AnnealedAdam(self.parameters(), self.LR, max_norm=1.0)

    def advantages_then_fit(
        self,
        episodes: Episodes,
        tasks: TaskBatch,
        policy: MlpPolicy,
        stage: int,
        progress: float,
        rng: Generator,
    ) -> tuple[Tensor, Tensor]:
        """[task, sample] advantages as `Samples` holds them, and the variance that it explained."""
        device = policy.normalise.mean.device
        rows = to_device(self.rows(episodes, tasks), device)
        self.normalise_task.update(rows.features, rows.mask[:, 0])
        inputs, gae = self.advantages(rows, policy, stage)

        inputs, target, mask = (x.flatten(0, 1) for x in (inputs, gae.value_target, rows.mask))
        for _ in range(self.EPOCHS):
            order = torch.from_numpy(rng.permutation(len(mask))).to(device)
            for steps in order.tensor_split(math.ceil(len(mask) / self.MINIBATCH_STEPS)):
                error = self(inputs[steps]) - target[steps]
                self.zero_grad()
                returns.masked_mean(error.square(), mask[steps]).backward()
                self.optimiser.annealed_step(progress)

        advantage = gae.advantage.view(episodes.mask.shape).cpu()
        advantage, _ = pack(returns.standardise(advantage, episodes.mask, (1, 2)), episodes.mask)
        return advantage.to(device), gae.explained_variance
