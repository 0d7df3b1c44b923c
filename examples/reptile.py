"""An algorithm added from outside the package: Reptile (Nichol et al. 2018) on policy gradients.

    metarl train examples.reptile:Reptile examples.thermostat:Thermostat --steps 1e6

Each task takes a few gradient steps from the initial weights, which then move towards the mean of
where the tasks ended. Sampling, evaluation, checkpoints and logs come from the framework.
"""

from dataclasses import dataclass

import torch

import metarl
from metarl.agents.mlp_policy import MlpPolicy, initial_weights, per_task
from metarl.agents.returns import discounted_sum, episode_discounts, masked_mean, standardise


@dataclass(frozen=True)
class Config:
    tasks_per_batch: int = metarl.option(10, "tasks in a batch")
    episodes: int = metarl.option(20, "episodes for each gradient step")
    inner_steps: int = metarl.option(3, "gradient steps on each task")
    inner_lr: float = metarl.option(0.1, "their size")
    outer_lr: float = metarl.option(1.0, "how far the initial weights follow; annealed")


class Reptile(metarl.Agent):
    Config = Config

    def __init__(self, config, problem):
        super().__init__(config, problem)
        self.policy = MlpPolicy(problem, depth=1, activation="tanh", action_scale=0.5)
        self.weights = initial_weights(problem, hidden=[32])
        self.stages = config.inner_steps + 1
        self.episodes_per_stage = config.episodes

    def initial_state(self, tasks):
        return per_task(dict(self.weights), len(tasks))

    def adapt(self, state, episodes, stage):
        """One REINFORCE step on each task. Episodes are [task, episode, time]."""
        mask = episodes.mask
        to_go = discounted_sum(episodes.reward, episode_discounts(episodes, gamma=0.99))
        advantage = standardise(to_go - masked_mean(to_go, mask, dim=1), mask, dim=(1, 2))
        observation, action, advantage, mask = (
            tensor.flatten(1, 2).to(self.device)
            for tensor in (episodes.observation[:, :, :-1], episodes.action, advantage, mask)
        )
        weights = {name: weight.detach().requires_grad_() for name, weight in state.items()}
        log_prob = self.policy.distribution(weights, observation).log_prob(action)
        objective = masked_mean(log_prob * advantage, mask, dim=1).sum()
        gradients = torch.autograd.grad(objective, list(weights.values()))
        return {
            name: weight.detach() + self.config.inner_lr * gradient
            for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
        }

    def train_step(self, sampler, progress):
        tasks = sampler.draw_tasks(self.config.tasks_per_batch)
        state = self.initial_state(tasks)
        for stage in range(self.config.inner_steps):
            episodes = sampler.collect(tasks, self.policy, state, self.config.episodes)
            state = self.adapt(state, episodes, stage)
        with torch.no_grad():
            moves = {name: state[name].mean(0) - weight for name, weight in self.weights.items()}
            for name, move in moves.items():
                self.weights[name] += self.config.outer_lr * (1 - progress) * move
        return {"move": sum(move.square().sum() for move in moves.values()).sqrt()}
