"""What a run's settings would take in memory. The estimates are rough, and err upwards."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from metarl.core.errors import UsageError
from metarl.core.hardware import usable_cores
from metarl.core.learner import Learner
from metarl.core.limits import SHARE, WORKER_BYTES, machine_memory, require_memory
from metarl.tasks import TaskDistribution

MAX_BATCH_STEPS = 20_000_000
# Each number is held several times over: as sampled, as sent, normalised and in minibatches.
BATCH_COPIES = 5
# With its gradient, Adam's two moments, and the snapshots and copies that checkpoints need.
BYTES_PER_WEIGHT = 48
BYTES_PER_SCORE = 150  # a return and a success as Python numbers, and as JSON


@contextmanager
def limited_weights() -> Iterator[None]:
    """Counts weights as they are made, so that too many are refused before they are filled in."""
    weights, builder = 0, threading.get_ident()

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal weights
        if threading.get_ident() == builder and not nn.parameter.is_lazy(parameter):
            weights += parameter.numel()
            setting = "agent.memory or agent.hidden, or the size of the tasks' spaces"
            require_memory(weights * BYTES_PER_WEIGHT, "training this network", setting)

    with register_module_parameter_registration_hook(count):
        yield


def limit_batch(agent: Learner[Any]) -> None:
    problem = agent.problem
    shape = {f"agent.{name}": size for name, size in agent.batch_shape().items()}
    shape["the tasks' horizon (or pulls)"] = problem.horizon
    steps, largest = math.prod(shape.values()), max(shape, key=shape.__getitem__)
    if steps > MAX_BATCH_STEPS:
        raise UsageError(
            f"a batch of {steps:,} steps is past the limit of {MAX_BATCH_STEPS:,}: lower {largest}"
        )
    numbers = problem.observation_size + problem.pixel_count + problem.action_size
    what = f"a batch of {steps:,} steps, of {numbers:,} numbers each,"
    require_memory(steps * problem.step_bytes * BATCH_COPIES, what, largest)
    size = 4 * agent.batch_state_size() * BATCH_COPIES
    require_memory(size, "a batch's memories", "agent.memory_steps or agent.tasks_per_batch")


def jobs_for_this_machine(agent: Learner[Any]) -> int:
    """One for each core, where the batch and the memory allow. One core repeats a run on two."""
    episodes = math.prod(agent.batch_shape().values()) if agent.batch_shape() else math.inf
    workers = SHARE * machine_memory() // WORKER_BYTES
    return max(int(min(usable_cores(), episodes, workers)), 2)


def limit_scoring(tasks: TaskDistribution, count: int, stages: int, setting: str) -> None:
    size = count * (2 * tasks._task_bytes() + stages * BYTES_PER_SCORE)
    require_memory(size, f"scoring {count:,} of these tasks in {stages:,} stages", setting)
