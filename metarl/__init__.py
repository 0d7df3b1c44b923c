"""Meta-reinforcement learning. Names load on first use, so the command line starts quickly."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# Finds an installed wheel's `metarl.envs` and `metarl.agents` when run from the repository root.
__path__ = pkgutil.extend_path(__path__, __name__)

_EXPORTS = {
    "agent": ["Agent", "Policy"],
    "checker": ["check"],
    "episodes": ["Episodes"],
    "errors": ["RunError", "UsageError"],
    "filming": ["video"],
    "gym_tasks": ["GymTasks"],
    "options": ["option"],
    "registry": ["available", "make_tasks"],
    "reporting": ["report"],
    "results": ["evaluate"],
    "sampler": ["Sampler"],
    "tasks": ["BatchEnv", "Step", "TaskDistribution"],
    "trained": ["load"],
    "training": ["resume", "train"],
}

if TYPE_CHECKING:
    from .agent import Agent as Agent
    from .agent import Policy as Policy
    from .checker import check as check
    from .episodes import Episodes as Episodes
    from .errors import RunError as RunError
    from .errors import UsageError as UsageError
    from .filming import video as video
    from .gym_tasks import GymTasks as GymTasks
    from .options import option as option
    from .registry import available as available
    from .registry import make_tasks as make_tasks
    from .reporting import report as report
    from .results import evaluate as evaluate
    from .sampler import Sampler as Sampler
    from .tasks import BatchEnv as BatchEnv
    from .tasks import Step as Step
    from .tasks import TaskDistribution as TaskDistribution
    from .trained import load as load
    from .training import resume as resume
    from .training import train as train


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _EXPORTS.values() for name in names)
