"""Between Gymnasium's observations and the flat vectors that policies read.

Observations are flattened, with discrete parts one-hot. Images may be set aside, as they came.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import NDArray

from .errors import UsageError
from .images import image_in

Array = NDArray[Any]
KeyPath = tuple[str | int, ...]
SUPPORTED = (Box, Discrete, MultiDiscrete, MultiBinary)


class Misfit(UsageError):
    """One row of an environment's output is not what its spaces or the contract promise."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


def is_composite(space: Space[Any]) -> bool:
    return type(space) is not Box and isinstance(space, Dict | Tuple)


def parts_of(space: Any) -> Any:
    return space.items() if isinstance(space, Dict) else enumerate(space)


def leaves(space: Space[Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Space[Any]]]:
    """The spaces inside any nest of `Dict` and `Tuple`, in the order that they are flattened in."""
    if is_composite(space):
        for key, part in parts_of(space):
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def row_of(batch: Any, row: Any) -> Any:
    """Of values that are batched as in Gymnasium's vector environments."""
    if isinstance(batch, dict):
        return {key: row_of(part, row) for key, part in batch.items()}
    return tuple(row_of(part, row) for part in batch) if isinstance(batch, tuple) else batch[row]


def require_readable(space: Space[Any]) -> None:
    """Text, graphs and sequences are refused, with the wrapper that removes them."""
    unreadable = [(path, leaf) for path, leaf in leaves(space) if not isinstance(leaf, SUPPORTED)]
    if not unreadable:
        return
    (path, leaf), dropped = unreadable[0], {path[0] for path, _ in unreadable if path}
    kept = [key for key, _ in parts_of(space) if key not in dropped] if path else []
    remedy = "turn them into numbers with gymnasium.wrappers.TransformObservation"
    if kept and all(len(path) == 1 for path, _ in unreadable):
        remedy = f"remove them with gymnasium.wrappers.FilterObservation(env, {kept!r})"
    where = f" (observation{''.join(f'[{key!r}]' for key in path)})" * bool(path)
    raise UsageError(f"{type(leaf).__name__} observations{where} are not supported; {remedy}")


def layout(space: Space[Any]) -> Any:
    """All that `encode` depends on. Bounds, dtypes and the order of keys are no part of it."""
    if isinstance(space, Box):
        return "box", space.shape
    if isinstance(space, Discrete):
        return "discrete", int(space.n), int(space.start)
    if isinstance(space, MultiDiscrete):
        return "multi-discrete", space.nvec.tolist(), space.start.tolist()
    if isinstance(space, Dict):
        return {key: layout(part) for key, part in space.items()}
    if isinstance(space, Tuple):
        return [layout(part) for part in space]
    return type(space).__name__, space.shape


def one_hot(index: Array, size: int) -> Array:
    matches: Array = np.equal.outer(index, np.arange(size))
    return matches.astype(np.float32)


def stack(space: Space[Any], observations: Sequence[Any], name: str = "observation") -> Any:
    """Single observations as a batch."""
    if space.shape is None:
        parts = {
            key: stack(
                part,
                [_part(each, key, name, row) for row, each in enumerate(observations)],
                f"{name}[{key!r}]",
            )
            for key, part in parts_of(space)
        }
        return parts if isinstance(space, Dict) else tuple(parts.values())
    try:
        batch = np.array(observations)
        if batch.dtype.kind in "biuf" and _fits(batch.shape[1:], space):
            return batch
    except ValueError:  # the rows differ in shape
        pass
    rows = [_numbers(space, [each], 1, name, row) for row, each in enumerate(observations)]
    return np.concatenate(rows)


def encode(
    space: Space[Any],
    batch: Any,
    active: Array,
    name: str = "observation",
    images: list[Array] | None = None,
) -> Array:
    """Observations, batched as Gymnasium's vector environments do, as [row, observation].

    `active` is [row]. The other rows have finished, and may hold any values. If a list of
    `images` is given, each image goes there instead, as [row, pixel].
    """
    if space.shape is None:  # a Dict or a Tuple
        parts = [
            encode(part, _part(batch, key, name), active, f"{name}[{key!r}]", images)
            for key, part in parts_of(space)
        ]
        return np.concatenate(parts, axis=1)
    values = _numbers(space, batch, len(active), name)
    if images is not None and (image := image_in(space)):
        if image.is_bytes and values.dtype != np.uint8:
            fits = (values >= 0) & (values <= 255) & (values == np.round(values))
            for row in np.flatnonzero(active & ~fits.all(1)).tolist():
                raise Misfit(f"{name} has values that are not bytes, which {space} needs", row)
            values = np.where(fits, values, 0)
        images.append(values)
        return values[:, :0]
    if isinstance(space, Box):
        return values
    if isinstance(space, MultiBinary):
        encoded, valid = values == 1, np.count_nonzero((values == 0) | (values == 1), axis=1)
    elif isinstance(space, Discrete):
        encoded = one_hot(values[:, 0] - space.start, int(space.n))
        valid = encoded.sum(1)
    else:
        assert isinstance(space, MultiDiscrete)
        columns = (values - space.start.ravel()).T
        encoded = np.concatenate(list(map(one_hot, columns, space.nvec.flat)), axis=1)
        valid = encoded.sum(1)
    if valid.sum() != values.size:
        for row in np.flatnonzero(active & (valid != values.shape[1])).tolist():
            raise Misfit(f"{name} is {values[row].squeeze()}, which is outside {space}", row)
    return np.asarray(encoded)


def decode(space: Space[Any], vector: Array, pixels: Array | None) -> Any:
    """The inverse of `encode`, for [..., observation] vectors and any [..., pixel] images."""
    unread: dict[str, Any] = {"vector": vector, "pixels": pixels}

    def take(source: str, size: int) -> Array:
        taken, unread[source] = np.split(unread[source], [size], axis=-1)
        return np.asarray(taken)

    def read(space: Any) -> Any:
        if is_composite(space):
            parts = {key: read(part) for key, part in parts_of(space)}
            return parts if isinstance(space, Dict) else tuple(parts.values())
        if isinstance(space, Discrete | MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, Discrete) else space.nvec)
            values = np.stack([take("vector", size).argmax(-1) for size in sizes], axis=-1)
            values = values + np.ravel(space.start)
        else:
            source = "pixels" if pixels is not None and image_in(space) else "vector"
            values = take(source, int(np.prod(space.shape)))
        return values.astype(space.dtype).reshape(*vector.shape[:-1], *space.shape)

    return read(space)


def _part(whole: Any, key: Any, name: str, row: int | None = None) -> Any:
    try:
        return whole[key]
    except (LookupError, TypeError):
        raise Misfit(f"{name}[{key!r}] is in the space, but is missing", row) from None


def _fits(shape: tuple[int, ...], space: Space[Any]) -> bool:
    """Axes of size one may come and go, and a flat vector is what any shape is encoded as."""
    wanted = space.shape or ()
    return shape == wanted or [n for n in shape if n != 1] in (
        [n for n in wanted if n != 1],
        [np.prod(wanted)],
    )


def _numbers(space: Space[Any], batch: Any, rows: int, name: str, row: int | None = None) -> Array:
    try:
        values = np.asarray(batch)
    except ValueError:
        values = np.asarray(None)
    if values.dtype.kind not in "biuf":
        raise Misfit(f"{name} is not an array of numbers, as {space} needs", row)
    if values.shape[:1] != (rows,):
        raise Misfit(f"{name} has shape {values.shape}, but its first axis must be {rows} rows")
    if not _fits(values.shape[1:], space):
        raise Misfit(f"{name} has shape {values.shape[1:]}, but its space has {space.shape}", row)
    return values.reshape(rows, -1)
