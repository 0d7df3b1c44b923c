"""Between Gymnasium's action spaces and the flat float vectors that policies write.

Each discrete choice is one-hot. Continuous actions are in units where a bounded box spans [-1, 1].
"""

from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from .errors import UsageError
from .spaces import Array, Misfit, is_composite, layout, leaves, parts_of

Decoder = Callable[[Array], Any]


class ActionPart(NamedTuple):
    """A stretch of the flat action: so many `choices` among `size` each, or `size` real numbers."""

    discrete: bool
    choices: int
    size: int

    @property
    def width(self) -> int:
        return self.choices * self.size


def action_parts(space: Space[Any]) -> tuple[ActionPart, ...]:
    parts = []
    for _, leaf in leaves(space):
        if isinstance(leaf, Box):
            if not np.issubdtype(leaf.dtype, np.floating):
                raise UsageError(
                    f"Box actions of {leaf.dtype} are not supported; use Discrete or MultiDiscrete"
                )
            parts.append(ActionPart(False, 1, leaf.low.size))
        else:
            sizes = groupby(options_of(leaf)[0].tolist())
            parts += [ActionPart(True, len(list(alike)), size) for size, alike in sizes]
    return tuple(parts)


def action_size(space: Space[Any]) -> int:
    return sum(part.width for part in action_parts(space))


def options_of(space: Any) -> tuple[Array, Array]:
    """For each choice of a discrete space: how many options it has, and the first one's value."""
    if isinstance(space, MultiBinary):
        return np.full(space.shape, 2).ravel(), np.zeros(space.shape, int).ravel()
    if isinstance(space, Discrete | MultiDiscrete):
        sizes = space.n if isinstance(space, Discrete) else space.nvec
        return np.ravel(sizes), np.ravel(space.start)
    raise UsageError(
        f"{type(space).__name__} actions are not supported; use Box, Discrete, MultiDiscrete, "
        "MultiBinary, Dict or Tuple"
    )


def same_actions(first: Space[Any], second: Space[Any]) -> bool:
    """Whether a policy's output means the same in both."""
    if layout(first) != layout(second):
        return False
    others = dict(leaves(second))
    return all(_same_bounds(leaf, others[path]) for path, leaf in leaves(first))


def _same_bounds(first: Any, second: Any) -> bool:
    if not isinstance(first, Box):
        return True
    bounds = np.array([[first.low, first.high], [second.low, second.high]])
    return np.array_equal(*bounds) or np.allclose(bounds[0], bounds[1], atol=0)


def box_units(space: Box, start_inside: bool) -> tuple[Array, Array]:
    """The action that a policy's 0 stands for, and how far its 1 is from that.

    On an axis with one bound, `start_inside` moves a policy's zero to the nearest legal action.
    Otherwise all of its noise might be clipped away, and nothing could be learned.
    """
    # Some environments write "unbounded" as the largest float.
    bounded = (np.abs(space.low) < 1e30) & (np.abs(space.high) < 1e30)
    low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
    centre, radius = (high + low) / 2, (high - low) / 2
    return centre.clip(space.low, space.high) if start_inside else centre, radius


def action_decoder(space: Space[Any], start_inside: bool = True) -> Decoder:
    """From a policy's [row, action] to legal actions, batched as in a vector environment."""
    if is_composite(space):
        return _composite_decoder(space, start_inside)
    if isinstance(space, Box):
        return _box_decoder(space, *box_units(space, start_inside))
    sizes, first = options_of(space)
    ends, shape = sizes.cumsum().tolist(), space.shape or ()

    def decode(action: Array) -> Array:
        if (sizes == sizes[0]).all():
            chosen = action.reshape(len(action), len(sizes), -1).argmax(-1)
        else:
            chosen = np.stack([part.argmax(1) for part in np.split(action, ends[:-1], 1)], 1)
        values: Array = (chosen + first).astype(space.dtype, copy=False)
        return values.reshape(-1, *shape)

    return decode


def _box_decoder(space: Box, centre: Array, radius: Array) -> Decoder:
    def decode(action: Array) -> Array:
        scaled = centre + radius * action.reshape(-1, *space.shape)
        clipped: Array = np.minimum(np.maximum(scaled, space.low), space.high)
        return clipped.astype(space.dtype, copy=False)

    return decode


def _composite_decoder(space: Space[Any], start_inside: bool) -> Decoder:
    decoders = {key: action_decoder(part, start_inside) for key, part in parts_of(space)}
    ends = np.cumsum([action_size(part) for _, part in parts_of(space)])

    def decode(action: Array) -> Any:
        parts = zip(decoders.items(), np.split(action, ends[:-1], axis=1), strict=True)
        decoded = {key: decoder(part) for (key, decoder), part in parts}
        return decoded if isinstance(space, Dict) else tuple(decoded.values())

    return decode


def flat_mask(space: Space[Any], mask: Any) -> Array:
    """[action] flags for what is allowed, from a mask that is flat or as `space.sample` takes."""
    size = action_size(space)
    if mask is None:
        return np.ones(size, bool)
    try:
        flags = _flattened(space, mask)
    except (LookupError, TypeError, ValueError):
        flags = np.zeros(0)
    if flags.shape != (size,) or not ((flags == 0) | (flags == 1)).all():
        raise Misfit(f"action_mask must hold 1 or 0 for each option of {space}, not {mask!r}")
    return flags.astype(bool)


def _flattened(space: Space[Any], mask: Any) -> Array:
    if is_composite(space) and not isinstance(mask, np.ndarray):
        masks = mask if isinstance(space, Dict) else dict(enumerate(mask))
        return np.concatenate([flat_mask(part, masks[key]) for key, part in parts_of(space)])
    flags = _numbers_in(mask)
    if isinstance(space, MultiBinary) and flags.size == np.prod(space.shape):
        # Gymnasium's form: 0 and 1 force that value, and 2 leaves the bit free.
        return np.ravel(np.array([(1, 0), (0, 1), (1, 1)])[flags.astype(np.uint64)])
    return flags


def _numbers_in(nest: Any) -> Array:
    if isinstance(nest, tuple | list) and np.ndim(nest[0]):
        return np.concatenate(list(map(_numbers_in, nest)))
    return np.ravel(nest)


def lacks_a_choice(parts: tuple[ActionPart, ...], allowed: Array) -> Array:
    """[row]: whether these [row, action] flags forbid every option of some choice."""
    stuck, start = np.zeros(len(allowed), bool), 0
    for part in parts:
        flags = allowed[:, start : start + part.width].reshape(-1, part.choices, part.size)
        stuck |= part.discrete & ~flags.any(-1).all(-1)
        start += part.width
    return stuck
