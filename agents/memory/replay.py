"""Trials on their way into a replay store, and out of it."""

from dataclasses import dataclass, fields

import torch
from numpy.random import Generator
from torch import Tensor

from metarl.core.episodes import Episodes
from metarl.core.errors import UsageError
from metarl.core.limits import require_memory
from metarl.core.problem import Problem
from metarl.core.replay import MAX_BYTES, ReplayStore

from ..compute.batches import pack
from .trials import Trials

PER_TRIAL = ("classes", "task")


@dataclass(frozen=True, kw_only=True)
class TimedTrials(Trials):
    episode: Tensor  # [trial, time], counted from 0
    time_left: Tensor  # [trial, time], the steps that the episode may still take, with this one
    next_observation: Tensor | None = None  # [trial, time, observation], for a decoder


def timed(trials: Trials, episodes: Episodes, horizon: int) -> TimedTrials:
    _, count, length = shape = episodes.reward.shape
    clock = torch.arange(count).unsqueeze(1), horizon - torch.arange(length)
    (episode, time_left), _ = pack(tuple(x.expand(shape).int() for x in clock), episodes.mask)
    return TimedTrials(**vars(trials), episode=episode, time_left=time_left)


def step_bytes(problem: Problem) -> int:
    """About what a stored step takes."""
    return problem.step_bytes + 4 * (problem.observation_size + 2 * problem.action_size + 8)


def affordable_replay_steps(wanted: int, problem: Problem) -> int:
    trial = max(problem.trial_episodes, 2) * problem.horizon
    return max(min(wanted, MAX_BYTES // step_bytes(problem)), 2 * trial)


class TrialStore(ReplayStore):
    def __init__(self, capacity: int, problem: Problem, episodes: int) -> None:
        super().__init__(capacity)
        if capacity < episodes * problem.horizon:
            raise UsageError(
                f"agent.replay_steps must hold a trial, of {episodes * problem.horizon:,} steps"
            )
        self.size_in_bytes = capacity * step_bytes(problem)

    def add_trials(self, trials: TimedTrials) -> None:
        # Checked only now, so that a smaller machine can still score the run.
        require_memory(2 * self.size_in_bytes, "the replay store", "agent.replay_steps")
        steps = {k: v for k, v in vars(trials).items() if v is not None and k != "mask"}
        for name in steps.keys() & PER_TRIAL:
            steps[name] = steps[name].unsqueeze(1).expand(-1, trials.shape[1], -1)
        self.add(steps, trials.mask)

    def sample_trials(self, steps: int, rng: Generator) -> TimedTrials:
        """Whole trials with about so many steps in all. A few long ones cause little padding."""
        length = max(self.lengths.mean(), self.lengths.max() / 4)
        found, mask = self.sample(max(round(steps / length), 2), rng)
        found |= {name: found[name][:, 0] for name in found.keys() & PER_TRIAL}
        absent = dict.fromkeys(field.name for field in fields(TimedTrials))
        return TimedTrials(**absent | found | {"mask": mask})  # type: ignore[arg-type]
