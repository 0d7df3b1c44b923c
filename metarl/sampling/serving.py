"""Running one job, wherever that is, so that any failure comes back as a message."""

import functools
import pickle
import reprlib
import traceback
from typing import Any, NamedTuple

from metarl.core.episodes import Episodes
from metarl.core.errors import RunError, Terminated, UsageError
from metarl.core.isolation import isolated
from metarl.core.policy import Policy
from metarl.core.problem import Problem
from metarl.tasks import TaskDistribution

from .rollout import Job, run_job


class World(NamedTuple):
    """What all the jobs of a run share."""

    distribution: TaskDistribution
    problem: Problem


class Question(NamedTuple):
    """From a worker that waits for its parent's reply."""

    content: Any


class Answer(NamedTuple):
    content: Any


def serve(world: World, policy: Policy, job: Job) -> Episodes | RunError:
    try:
        with isolated(job.seed, "global"):
            return run_job(*world, policy, job)
    except Terminated:
        raise
    except (Exception, SystemExit) as error:
        # A note names the very task.
        batch = f"in a batch of {len(job.tasks)} tasks: {reprlib.repr(job.tasks)}"
        notes = getattr(error, "__notes__", None)
        if isinstance(error, UsageError):
            return RunError(", ".join([str(error), *(notes or [batch])]))
        return RunError(f"a rollout failed\n{traceback.format_exc()}{'' if notes else batch}")


def serve_pickled(
    replica: bytes, policy: bytes, job: bytes, ask_parent: Any = None
) -> Episodes | RunError:
    """In a worker."""
    try:
        loaded = adopt(replica), pickle.loads(policy), pickle.loads(job)
    except (Exception, SystemExit):
        return RunError(
            f"a worker could not load the tasks or the policy\n{traceback.format_exc()}"
        )
    return serve(*loaded)


@functools.lru_cache(maxsize=1)
def adopt(replica: bytes) -> Any:
    return pickle.loads(replica).adopt()
