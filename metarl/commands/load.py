"""`metarl.load`."""

from typing import Any

from metarl.run import registry
from metarl.run.config import build_agent
from metarl.run.files import PathLike
from metarl.run.run_dir import RunDir, Which
from metarl.run.stored import trusted_config

from .paradigms import experiment_class


def load(run: PathLike, checkpoint: Which | None = None, seed: int = 0) -> Any:
    """The run's agent, on the CPU. It needs none of the tasks that it was trained on."""
    directory = RunDir.open(run)
    options = trusted_config(directory)["agent"]
    agent_class = registry.agent_class(options.pop("name"))
    agent = build_agent(agent_class, options, directory.problem(), seed)
    directory.load(checkpoint).restore(agent)
    return experiment_class(agent.paradigm).for_use(agent, seed)
