"""Task distributions, their environments, and how one distribution is told from another."""

from metarl.core.problem import Task

from .distribution import Split, TaskDistribution, balanced, problem_of
from .environment import BatchEnv, Step

__all__ = ["BatchEnv", "Split", "Step", "Task", "TaskDistribution", "balanced", "problem_of"]
