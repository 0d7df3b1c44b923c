"""Few-shot supervised learning: its contracts, and how it is trained and scored."""

from .contracts import Examples, FewShotLearner, FewShotTasks, losses

__all__ = ["Examples", "FewShotLearner", "FewShotTasks", "losses"]
