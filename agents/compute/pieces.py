"""Running a function on a whole batch, a piece at a time, so that an algorithm need not know."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from . import parallel
from .batches import Batch, concatenate

Product = Callable[[Tensor], Tensor]

# Above this many activations, a matrix's pieces rebuild their graphs rather than keep them.
KEPT_ACTIVATIONS = {"cpu": 8_000_000, "cuda": 200_000_000}


@dataclass(frozen=True)
class Pieces:
    """Each method gives what one call on the whole batch would, in bounded memory, on all cores."""

    width: int  # activations for each step
    cpu_rows: int = 1  # a piece keeps about this many, even if it outgrows a core's cache
    threaded: bool = True
    cores: int = 2  # to cut for; from a run's settings and not the machine, so that it repeats

    def split[BatchT: Batch](self, batch: BatchT) -> list[BatchT]:
        (rows, steps), device = batch.shape, batch.mask.device
        cuts = parallel.pieces(rows, steps * self.width, device, self.cpu_rows, self.cores)
        return [batch] if len(cuts) == 1 else [batch[cut] for cut in cuts]

    def map[BatchT: Batch, Result](
        self, function: Callable[[BatchT], Result], batch: BatchT
    ) -> Result:
        """`function(batch)`, for a function whose tensors have a row for each of the batch's."""
        pieces = self.split(batch)
        return concatenate(list(parallel.each(function, pieces, batch.mask.device, self.threaded)))

    def backward_rows[BatchT: Batch, Result](
        self,
        loss: Callable[[BatchT], tuple[Tensor, Result]],
        batch: BatchT,
        parameters: list[Tensor],
    ) -> Result:
        """Put the gradient of the mean of a [row] loss in `.grad`, and return its other result."""
        rows, _ = batch.shape

        def share(piece: BatchT) -> tuple[Tensor, Result]:
            losses, result = loss(piece)
            return losses.sum() / rows, result

        return concatenate(self._accumulate(share, batch, parameters))

    def backward_steps[BatchT: Batch](
        self,
        terms_of: Callable[[BatchT], dict[str, Tensor]],
        batch: BatchT,
        parameters: list[Tensor],
    ) -> dict[str, Tensor]:
        """Means of [row, time] terms over real steps, with the gradient of "loss" in `.grad`."""
        steps = batch.mask.sum().clamp(min=1)

        def share(piece: BatchT) -> tuple[Tensor, dict[str, Tensor]]:
            terms, mask = terms_of(piece), piece.mask
            with torch.no_grad():
                shares = torch.stack(list(terms.values())).where(mask, 0).flatten(1).sum(1) / steps
            return terms["loss"].where(mask, 0).sum() / steps, dict(zip(terms, shares, strict=True))

        first, *rest = self._accumulate(share, batch, parameters)
        return {name: sum((part[name] for part in rest), first[name]) for name in first}

    def mean_matrix[BatchT: Batch](
        self, product_of: Callable[[BatchT], Product], batch: BatchT
    ) -> Product:
        """v ↦ M v for the mean of the rows' matrices. `product_of` gives it for their sum."""
        (rows, steps), pieces = batch.shape, self.split(batch)
        device = batch.mask.device
        budget = KEPT_ACTIVATIONS.get(device.type, KEPT_ACTIVATIONS["cuda"])
        room = len(pieces) * budget // (rows * steps * self.width)
        kept = list(parallel.each(product_of, pieces[:room], device))

        def product(vector: Tensor) -> Tensor:
            def of_piece(index: int) -> Tensor:
                return (kept[index] if index < room else product_of(pieces[index]))(vector)

            parts = parallel.each(of_piece, range(len(pieces)), device)
            return sum(parts, torch.zeros_like(vector)) / rows

        return product

    def _accumulate[BatchT: Batch, Result](
        self,
        share: Callable[[BatchT], tuple[Tensor, Result]],
        batch: BatchT,
        parameters: list[Tensor],
    ) -> list[Result]:
        pieces = self.split(batch)
        return parallel.accumulate_gradients(share, pieces, parameters, self.threaded)
