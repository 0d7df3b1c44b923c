"""A value network for gradient-based agents. It only trains, so it sees the task's features."""

import math

import torch
from numpy.random import Generator
from torch import Tensor

from metarl.episodes import Episodes
from metarl.problem import TaskBatch

from . import returns
from .adaptation import ConfigT, GradientAgent
from .batches import Batch, pack, to_device
from .classes import ReturnScale
from .networks import Mlp
from .normaliser import CLIP, Normaliser
from .optimisation import AnnealedAdam

# Of a critic that is fitted apart from the policy.
EPOCHS, MINIBATCH_STEPS, LR = 3, 500, 1e-3


class WithCritic(GradientAgent[ConfigT]):
    def add_critic(self, scale_by_class: bool) -> None:
        problem = self.problem
        inputs = problem.observation_size + problem.feature_size + 1  # and the elapsed time
        self.critic = Mlp([inputs, *self.config.hidden, 1], output_gain=0.01)
        self.normalise_task = Normaliser(problem.feature_size)
        self.normalise_value = ReturnScale(problem, scale_by_class)

    def add_separate_critic(self) -> None:
        """One with an optimiser of its own, for `critic_advantages`."""
        self.add_critic(scale_by_class=len(self.problem.groups) > 1)
        self.critic_optimiser = AnnealedAdam(self.critic.parameters(), LR, max_norm=1.0)

    def episode_rows(self, episodes: Episodes, tasks: TaskBatch) -> Batch:
        """Each [task × episode, ...]. Observations have one more step than the rest."""
        mask = episodes.mask
        steps = {
            "observation": episodes.seen,
            "action": episodes.action.where(mask.unsqueeze(-1), 0),
            "reward": episodes.reward.where(mask, 0),
            "discount": returns.episode_discounts(episodes, self.config.gamma),
            "mask": mask,
        }
        features = tasks.features if self.problem.feature_size else torch.zeros(len(tasks), 0)
        told = {"features": features, "members": self.normalise_value.members(tasks)}
        rows = {name: value.flatten(0, 1) for name, value in steps.items()}
        return rows | {name: v.repeat_interleave(mask.shape[1], dim=0) for name, v in told.items()}

    @torch.no_grad()
    def criticise(self, rows: Batch, stage: int = 0) -> tuple[Batch, Tensor]:
        """The critic's [row, time] inputs, advantages and targets, and its explained variance."""
        mask, reward, discount = rows["mask"], rows["reward"], rows["discount"]
        observation = self.policy.normalise(rows["observation"])
        count, steps, _ = observation.shape
        elapsed = stage + torch.arange(steps, device=mask.device) / self.problem.horizon
        task = self.normalise_task(rows["features"]).unsqueeze(1).expand(-1, steps, -1)
        critic_input = torch.cat([observation, task, elapsed.expand(count, -1)[..., None]], dim=-1)

        total = returns.discounted_sum(reward, discount)
        usual, unit = self.normalise_value.fit(total, mask, rows["members"])
        value = usual + unit * self.critic(critic_input).squeeze(-1)
        advantage = returns.advantages(reward, value, discount, mask, self.config.gae_lambda)
        target = value[:, :-1] + advantage
        scored = {
            "observation": observation[:, :-1],
            "critic_input": critic_input[:, :-1],
            "advantage": advantage,
            "target": ((target - usual) / unit).clamp(-CLIP, CLIP),
            "mask": mask,
        }
        return scored, returns.explained_variance(advantage, target, mask)

    def critic_advantages(
        self, episodes: Episodes, tasks: TaskBatch, stage: int, progress: float, rng: Generator
    ) -> tuple[Tensor, Tensor]:
        """[task, sample] advantages, as in `prepare`. Only then does the critic learn from them."""
        rows = to_device(self.episode_rows(episodes, tasks), self.device)
        self.normalise_task.update(rows["features"], rows["mask"][:, 0])
        scored, explained = self.criticise(rows, stage)

        inputs, target, mask = (scored[k].flatten(0, 1) for k in ("critic_input", "target", "mask"))
        for _ in range(EPOCHS):
            order = torch.from_numpy(rng.permutation(len(mask))).to(self.device)
            for steps in order.tensor_split(math.ceil(len(mask) / MINIBATCH_STEPS)):
                error = self.critic(inputs[steps]).squeeze(-1) - target[steps]
                self.critic.zero_grad()
                returns.masked_mean(error.square(), mask[steps]).backward()
                self.critic_optimiser.descend(progress)

        advantage = scored["advantage"].view(episodes.mask.shape).cpu()
        advantage = returns.standardise(advantage, episodes.mask, dim=(1, 2))
        return pack({"advantage": advantage}, episodes.mask)["advantage"].to(self.device), explained
