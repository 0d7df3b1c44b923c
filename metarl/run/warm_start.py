"""`--start-from`: beginning a new run with another's weights and normalisers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from metarl.core.errors import UsageError
from metarl.core.learner import Learner
from metarl.core.spaces import Array
from metarl.tasks.digests import task_digests

from . import registry, trained_tasks
from .checkpoint import Checkpoint
from .config import Origin
from .files import PathLike
from .migrations import renamed_tensors
from .run_dir import RunDir
from .stored import identity_of, trusted_config


@dataclass(frozen=True)
class WarmStart:
    run: RunDir
    origin: Origin
    checkpoint: Checkpoint

    @classmethod
    def read(cls, path: PathLike) -> Self:
        run = RunDir.open(path)
        return cls(run, Origin(run.problem(), trusted_config(run)["agent"]), run.load(None))

    def load_into(self, agent: Learner[Any]) -> None:
        """The optimisers start afresh."""
        if not agent.trainable:
            raise UsageError("start_from needs an agent that trains")
        state = agent.state_dict()
        stored = renamed_tensors(self.checkpoint.tensors, [f"model/{name}" for name in state])
        anew = [path for path, module in agent.named_modules() if hasattr(module, "measured_anew")]
        found: dict[str, Tensor | None] = {
            name: stored.get(f"model/{name}")
            for name in state
            if not any(name.startswith(f"{path}.") for path in anew)
        }
        misfits = [k for k, v in found.items() if v is None or v.shape != state[k].shape]
        for name in misfits:
            if name.partition(".")[0] not in agent.replaceable:
                theirs = "none" if (tensor := found[name]) is None else list(tensor.shape)
                raise UsageError(
                    f"start_from needs the same network: {name} is {list(state[name].shape)} "
                    f"here, and {self.run.path} has {theirs}"
                )
        replaced = {name.partition(".")[0] for name in misfits}
        kept = {k: v for k, v in found.items() if k.partition(".")[0] not in replaced}
        agent.load_state_dict(state | kept)

    def trained_tasks(self) -> Array:
        """Digests of all that these weights were trained on, with a 0 if some are unknown."""
        run, own = self.run, identity_of(self.run)
        known = [task_digests(trained_tasks.classes_as_tasks(self.origin.problem.groups))]
        if run.inherited_tasks_file.exists():
            known.append(trained_tasks.read(run.inherited_tasks_file))
        if run.trained_tasks_file.exists():
            known.append(trained_tasks.read(run.trained_tasks_file))
        elif own.built_in:
            tasks = registry.make_tasks(own.found_as, **own.options)
            known.append(trained_tasks.training_pool(tasks))
        else:
            known.append(np.zeros(1, "<u8"))
        return np.concatenate(known)
