"""A trained few-shot learner, for use on examples of one's own."""

from typing import Any

import torch
from numpy.typing import ArrayLike

from metarl.core.errors import UsageError
from metarl.core.options import Count, convert
from metarl.core.spaces import Array

from .contracts import Examples, FewShotLearner


class TrainedLearner:
    def __init__(self, learner: FewShotLearner[Any]) -> None:
        self.learner, self.problem = learner, learner.problem

    def predict(
        self,
        support_x: ArrayLike,
        support_y: ArrayLike,
        query_x: ArrayLike,
        stages: int | None = None,
    ) -> Array:
        """[query, output] values, or each label's logit, after learning from the support set."""
        inputs, outputs = self.problem.observation_space.shape, self.problem.action_space.shape
        x, query = _rows("support_x", support_x, inputs), _rows("query_x", query_x, inputs)
        y = _rows("support_y", support_y, outputs)
        if x.shape[1] != y.shape[1]:
            raise UsageError(f"support_x has {x.shape[1]} examples, and support_y {y.shape[1]}")
        if self.problem.discrete:
            if y.unique().tolist() != list(range(ways := self.problem.action_size)):
                raise UsageError(f"support_y must hold each label from 0 to {ways - 1}, no other")
            y = y.long()
        stages = convert("stages", stages, Count | None) or self.learner.stages
        return self.learner.predict(Examples(x, y, query, y[:, :0]), stages)[0, -1].numpy()


def _rows(name: str, values: ArrayLike, shape: Any) -> torch.Tensor:
    """[1, example, *shape], where the caller may have left out axes of size one."""
    rows = torch.as_tensor(values, dtype=torch.float32)
    if not rows.dim() or [n for n in rows.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        raise UsageError(f"{name} has shape {list(rows.shape)}; each example must be {list(shape)}")
    return rows.reshape(1, len(rows), *shape)
