"""Learning from one batch while the workers play the next."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from metarl.core.policy import Policy
from metarl.sampling.sampler import Pending, Sampler


class Lag[PolicyT: Policy](nn.Module):
    """The policy that plays this step's batch: always the one from exactly one update ago.

    It is saved with the agent, so a resumed run plays the very batch that was under way.
    """

    measured_anew = True  # by a run that starts from another
    horizon = 0  # of that batch; 0 until the run has measured its scales

    def __init__(self, policy: PolicyT) -> None:
        super().__init__()
        self.policy = copy.deepcopy(policy).requires_grad_(False)

    def batch(
        self, sampler: Sampler, start: Callable[[Sampler, PolicyT], Pending], latest: PolicyT
    ) -> Pending:
        """This step's batch. The next one is started too, with the `latest` policy."""
        pending = sampler.ahead or start(sampler.for_lagged_batch(0, self.horizon), self.policy)
        sampler.ahead = None
        if pending.most_steps < sampler.steps_left:
            sampler.ahead = start(sampler.for_lagged_batch(1, sampler.horizon), latest)
        return pending

    def catch_up(self, latest: PolicyT, horizon: int) -> None:
        self.policy.load_state_dict(latest.state_dict())
        self.horizon = horizon

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.horizon)

    def set_extra_state(self, state: Tensor) -> None:
        self.horizon = int(state)
