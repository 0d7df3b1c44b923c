"""Functions of the user's that watch a run, and may stop it."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch

from metarl.core.errors import UsageError

Callback = Callable[[int, dict[str, float]], object]


def checked_callbacks(callbacks: Iterable[Callback] | Callback | None) -> list[Callback]:
    found = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks] if callbacks else []
    for callback in found:
        try:
            inspect.signature(callback).bind(0, {})
        except TypeError:
            raise UsageError(
                f"a callback must be a function of (steps, metrics), but {callback!r} is not"
            ) from None
        except ValueError:  # a built-in function, which has no signature to read
            pass
    return found


def any_stops(callbacks: Sequence[Callback], steps: int, metrics: Mapping[str, float]) -> bool:
    """Calls them all. Only True stops, since a logger's own result may be anything."""
    answers = [callback(steps, dict(metrics)) for callback in callbacks]
    answers = [x.tolist() if isinstance(x, np.bool_ | torch.Tensor) else x for x in answers]
    return any(answer is True for answer in answers)
