"""Meta-reinforcement learning. Names load on first use, so the command line starts quickly."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# Finds an installed wheel's `metarl.envs` and `metarl.agents` when run from the repository root.
__path__ = pkgutil.extend_path(__path__, __name__)

_EXPORTS = {
    "commands.check": ["check"],
    "commands.evaluate": ["evaluate"],
    "commands.export": ["export"],
    "commands.load": ["load"],
    "commands.record": ["record"],
    "commands.report": ["report"],
    "commands.train": ["resume", "train"],
    "commands.tune": ["tune"],
    "commands.video": ["video"],
    "core.episodes": ["Episodes"],
    "core.errors": ["RunError", "UsageError"],
    "core.options": ["Range", "option"],
    "core.policy": ["Policy"],
    "rl.agent": ["Agent"],
    "run.registry": ["available", "make_tasks"],
    "sampling.sampler": ["Sampler"],
    "tasks": ["BatchEnv", "Step", "TaskDistribution"],
    "tasks.gym_tasks": ["GymTasks"],
}

if TYPE_CHECKING:
    from .commands.check import check as check
    from .commands.evaluate import evaluate as evaluate
    from .commands.export import export as export
    from .commands.load import load as load
    from .commands.record import record as record
    from .commands.report import report as report
    from .commands.train import resume as resume
    from .commands.train import train as train
    from .commands.tune import tune as tune
    from .commands.video import video as video
    from .core.episodes import Episodes as Episodes
    from .core.errors import RunError as RunError
    from .core.errors import UsageError as UsageError
    from .core.options import Range as Range
    from .core.options import option as option
    from .core.policy import Policy as Policy
    from .rl.agent import Agent as Agent
    from .run.registry import available as available
    from .run.registry import make_tasks as make_tasks
    from .sampling.sampler import Sampler as Sampler
    from .tasks import BatchEnv as BatchEnv
    from .tasks import Step as Step
    from .tasks import TaskDistribution as TaskDistribution
    from .tasks.gym_tasks import GymTasks as GymTasks


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _EXPORTS.values() for name in names)
