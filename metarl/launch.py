"""From settings, or a stored run, to an agent on its device and a sampler with workers."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import msgspec

from .config import AN_OBJECT, RunOptions, Setup, merge, resolve
from .errors import UsageError
from .hardware import full_precision, keep_freed_memory, one_torch_thread, pick_device, usable_cores
from .pools import Pool, RayPool, WorkerPool
from .run_dir import RunDir
from .sampler import Sampler
from .tasks import TaskDistribution


def stored_setup(run: RunDir, tasks: TaskDistribution | None, **changes: Any) -> Setup:
    """The run as it was set up. `tasks`, if given, replace its own, options and all."""
    config = run.config()
    if tasks is not None:
        config.pop("tasks", None)
    if config.get("device") == "cuda":
        config["device"] = "auto"  # the run may have moved to a machine without a GPU
    setup = resolve([config, changes], tasks, stored=True)
    then, now = run.problem(), setup.agent.problem
    for part in ("observation_space", "action_space"):
        if (before := getattr(then, part)) != (after := getattr(now, part)):
            raise UsageError(f"the run's {part} was {before}, but these tasks have {after}")
    return setup


def on_its_own_tasks(setup: Setup, run: RunDir) -> bool:
    """For a run trained on an object, that has to be taken on trust."""
    own, given = merge([run.config()])["tasks"], as_json(setup.to_layer()["tasks"])
    if given["name"] == AN_OBJECT and ":" in own["name"]:
        return True  # presumably the very object that the run names
    return bool(own["name"] == AN_OBJECT or own.items() <= given.items())


def as_json(value: Any) -> dict[str, Any]:
    """With lists for tuples, and None for NaN."""
    return msgspec.json.decode(msgspec.json.encode(value), type=dict[str, Any])


@contextmanager
def on_device(setup: Setup) -> Iterator[None]:
    """The learner on its device, and PyTorch set up for it."""
    keep_freed_memory()
    setup.agent.to(pick_device(setup.run.device))
    with one_torch_thread(), full_precision():
        yield


@contextmanager
def open_sampler(setup: Setup, ray: str | None = None) -> Iterator[Sampler]:
    """A sampler with its workers running, and the agent on its device."""
    with on_device(setup), closing(_pool(setup.run, ray)) as pool:
        yield Sampler(setup.tasks, pool, setup.run.jobs)


def _pool(options: RunOptions, ray: str | None) -> Pool:
    if ray is not None:
        return RayPool(ray)
    workers = options.workers
    if workers is None:
        workers = usable_cores() if options.jobs > 1 and usable_cores() > 1 else 0
    return WorkerPool(min(workers, options.jobs)) if workers else Pool()
