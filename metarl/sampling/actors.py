"""A policy with its state, acting on NumPy arrays whose rows are [task, episode], flattened."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metarl.core.episodes import State
from metarl.core.errors import UsageError
from metarl.core.policy import Policy
from metarl.core.problem import Problem
from metarl.core.spaces import Array
from metarl.core.tape import Tape

# Recording costs what 40 steps save. On a larger state, arithmetic is most of the time anyway.
TAPED_STEPS, TAPED_STATE = 80, 50_000


class Actor:
    state: State

    def __init__(
        self, policy: Policy, problem: Problem, shape: tuple[int, int], noise: Generator | None
    ) -> None:
        self.policy, self.shape, self.noise = policy, shape, noise
        self.rows, self.action_size = shape[0] * shape[1], problem.action_size

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array.reshape(*self.shape, *array.shape[1:]))

    @torch.inference_mode()
    def act(self, observation: Array, pixels: Array | None) -> Array:
        images = {} if pixels is None else {"pixels": self.tensor(pixels)}
        self.action, self.state = self.policy.act(
            self.tensor(observation), self.state, self.noise, **images
        )
        if self.action.numel() != self.rows * self.action_size:
            given, wanted = list(self.action.shape), [*self.shape, self.action_size]
            raise UsageError(f"the policy gave actions of shape {given}, not {wanted}")
        return self.action.numpy().reshape(self.rows, -1)

    @torch.inference_mode()
    def observe(self, reward: Array, ended: Array | None) -> None:
        """`ended` is None if no episode has. After any other, `state` is up to date."""
        flags = self.tensor(np.zeros(self.rows, bool) if ended is None else ended)
        self.state = self.policy.observe(self.state, self.action, self.tensor(reward), flags)


class TapedActor(Actor):
    """Within an episode, it plays `observe` and the next `act` from one tape."""

    changing: list[str] | None = None  # the entries of the state that a step replaces
    tape: Tape | None = None
    gave_up = False
    reward: Array | None = None  # that the policy has yet to observe

    def observe(self, reward: Array, ended: Array | None) -> None:
        if ended is None and not self.gave_up:
            self.reward = reward
        else:
            super().observe(reward, ended)
            self.state = self._copied(self.state)  # the caller may keep it

    def act(self, observation: Array, pixels: Array | None) -> Array:
        reward, self.reward = self.reward, None
        if reward is None:
            return super().act(observation, pixels)
        if self.changing is None:
            return self._find_changes(reward, observation)
        if self.tape is None:
            return self._record(reward, observation)
        if self.state is not self.taped_state:
            self._put_on_tape(self.action, self.state)
        self.taped_reward[:], self.taped_observation[:] = reward, observation
        self.tape.play()
        return self.chosen

    def _find_changes(self, reward: Array, observation: Array) -> Array:
        before = self.state
        super().observe(reward, None)
        chosen = super().act(observation, None)
        changing = [key for key in before if self.state[key] is not before[key]]
        self.gave_up = sum(before[key].numel() for key in changing) > TAPED_STATE
        self.changing = [] if self.gave_up else changing
        return chosen

    @torch.no_grad()
    def _record(self, reward: Array, observation: Array) -> Array:
        """Take the step, on copies that the tape will read and write from now on."""
        self.taped_reward, self.taped_observation = reward.copy(), observation.copy()
        self.chosen = self.action.numpy().reshape(self.rows, -1).copy()
        action = torch.from_numpy(self.chosen).view(self.action.shape)
        state = self._copied(self.state)
        self.taped_action, self.taped_state = action, state
        earned, seen = self.tensor(self.taped_reward), self.tensor(self.taped_observation)
        going_on = torch.zeros(self.shape, dtype=torch.bool)
        self.tape = Tape([earned, seen, action, *(state[key] for key in self.changing or ())])
        with self.tape:
            state = self.policy.observe(state, action, earned, going_on)
            self._put_on_tape(*self.policy.act(seen, state, self.noise))
        self.gave_up = not self.tape.playable
        return self.chosen

    def _put_on_tape(self, action: Tensor, state: State) -> None:
        for key in self.changing or ():
            self.taped_state[key].copy_(state[key])
        self.taped_action.copy_(action)  # last, since the state may hold the one before
        self.action, self.state = self.taped_action, self.taped_state

    def _copied(self, state: State) -> State:
        return state | {key: state[key].clone() for key in self.changing or ()}


def actor_for(
    policy: Policy, problem: Problem, shape: tuple[int, int], noise: Generator | None, steps: int
) -> Actor:
    """The quicker kind for so many `steps`. Both choose the very same actions."""
    taped = steps >= TAPED_STEPS and not problem.images and _can_be_taped(policy)
    return (TapedActor if taped else Actor)(policy, problem, shape, noise)


def _can_be_taped(policy: Policy) -> bool:
    """A user's code may keep count, print or use NumPy, and a tape would miss that."""
    return policy.fits_on_tape and all(
        type(module).__module__.startswith(("metarl.", "torch.nn."))
        and not (module._forward_hooks or module._forward_pre_hooks)
        and not vars(module).keys() & {"forward", "act", "observe"}
        for module in policy.modules()
    )
