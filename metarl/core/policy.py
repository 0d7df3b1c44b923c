"""The part of an agent that acts."""

from abc import ABC, abstractmethod
from typing import ClassVar

from numpy.random import Generator
from torch import Tensor, nn

from .episodes import State


class Policy(nn.Module, ABC):
    """The part of an agent that is copied to the workers.

    A policy whose state changes as it acts plays one episode per task at a time. Where the problem
    has `images`, `act` is also given [task, episode, pixel] `pixels`.
    """

    takes_noise: ClassVar[bool] = False  # `act` takes normal noise in place of `rng`, for export
    extra_noise = 0  # the numbers that it then needs after those for the action
    fits_on_tape: ClassVar[bool] = False  # each of its steps does the same operations on tensors

    @abstractmethod
    def act(self, observation: Tensor, state: State, rng: Generator | None) -> tuple[Tensor, State]:
        """From [task, episode, observation] to [task, episode, action], and the new state.

        Without `rng`, act without noise. Return changed entries of the state as new tensors.
        """

    def observe(self, state: State, action: Tensor, reward: Tensor, ended: Tensor) -> State:
        """The state after seeing the [task, episode] outcome of `action`."""
        return state
