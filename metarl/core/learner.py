"""What a run trains, in reinforcement learning and in few-shot learning alike."""

from abc import ABC
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .errors import UsageError
from .problem import Problem
from .replay import ReplayStore

Metrics = Mapping[str, Tensor | float]


@dataclass(frozen=True)
class NoOptions:
    pass


class Learner[ConfigT](nn.Module, ABC):
    """Checkpoints hold its parameters, its buffers, and any optimiser that a module holds."""

    Config: ClassVar[type[Any]] = NoOptions  # a dataclass, whose fields are `--agent.OPTION`s
    paradigm: ClassVar[str]
    trainable: ClassVar[bool] = True
    default_steps: ClassVar[int | None] = None  # a budget in place of the one that the tasks give
    # For a run with more than two jobs, whose workers would idle while it learns.
    defaults_on_many_cores: ClassVar[Mapping[str, Any]] = {}
    reads_pixels: ClassVar[bool] = False  # if not, images are flattened into the observation
    # `--start-from` takes these options from the other run, and does without these of its modules
    # where they do not fit.
    network_options: ClassVar[tuple[str, ...]] = ()
    replaceable: ClassVar[tuple[str, ...]] = ()

    stages: int = 1
    replay_store: ReplayStore | None = None  # a run saves it, and `resume` fills it again

    def __init__(self, config: ConfigT, problem: Problem) -> None:
        """Raise `UsageError` here for a problem that it cannot take."""
        super().__init__()
        self.config = config
        self.problem = problem

    def configure_optimisers(self) -> None:
        """Called after `__init__`, so that modules which a subclass adds or swaps train too."""

    @classmethod
    def defaults(cls, problem: Problem) -> dict[str, Any]:
        """Options whose sound value depends on the spaces or the horizon."""
        return {}

    def batch_shape(self) -> dict[str, int]:
        """The options whose product is the number of episodes in one `train_step`."""
        return {}

    def batch_state_size(self) -> int:
        """The numbers that one `train_step` holds beside its episodes, where those may be many."""
        return 0

    def scoring_cost(self, tasks: Any) -> float:
        """Roughly, the training steps that take as long as scoring one task, if that matters."""
        return 0

    @property
    def device(self) -> torch.device:
        return next((parameter.device for parameter in self.parameters()), torch.device("cpu"))


def optimisers_of(learner: nn.Module) -> dict[str, torch.optim.Optimizer]:
    """By their paths, such as "optimiser" and "critic.optimiser"."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in learner.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, torch.optim.Optimizer)
    }


def require_current_optimisers(learner: nn.Module) -> None:
    """An optimiser that still holds a replaced module would leave the new one frozen."""
    current = {id(tensor) for tensor in (*learner.parameters(), *learner.buffers())}
    current |= {id(value) for module in learner.modules() for value in vars(module).values()}
    for name, optimiser in optimisers_of(learner).items():
        if any(id(p) not in current for group in optimiser.param_groups for p in group["params"]):
            raise UsageError(
                f"{type(learner).__name__}.{name} holds weights that are not the agent's, so a "
                "module was replaced after it was made and would never train; swap modules in "
                "__init__, and make optimisers in configure_optimisers"
            )
