"""From a stored run back to its agent and its tasks."""

import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from metarl.core.errors import UsageError
from metarl.tasks import TaskDistribution
from metarl.tasks.identity import Identity

from . import registry
from .config import Setup, identity_in, merge, resolve
from .run_dir import RunDir


def trusted_config(run: RunDir) -> dict[str, Any]:
    """The run's settings. A run may come from anyone, so none may name code in its own folder."""
    config = merge([run.config()])
    for value in (*config["agent"].values(), config["tasks"].get("name")):
        if isinstance(value, str) and ":" in value and _would_run_code_in(run.path, value):
            raise UsageError(
                f"{run.path} names {value}, and importing that could run code from the run's own "
                "folder; read the code, and move it out of the folder if you trust it"
            )
    return config


def _would_run_code_in(folder: Path, name: str) -> bool:
    module, folder = name.rpartition(":")[0], folder.resolve()
    if module in sys.modules:
        return False
    if Path.cwd().is_relative_to(folder) and any(Path.cwd().rglob("*.py*")):
        return True  # any import might find those first
    search = [str(Path.cwd()), *(entry for entry in sys.path if isinstance(entry, str))]
    for part in module.split("."):
        if (spec := PathFinder.find_spec(part, search)) is None:
            return False
        if spec.origin and Path(spec.origin).parent.resolve().is_relative_to(folder):
            return True
        packages = (Path(entry, part) for entry in search)
        search = [str(package) for package in packages if package.is_dir()]
    return False


def stored_setup(run: RunDir, tasks: TaskDistribution | None, **changes: Any) -> Setup:
    """The run as it was set up. `tasks`, if given, replace its own, options and all."""
    config, trained_on = trusted_config(run), run.problem()
    if tasks is not None:
        del config["tasks"]
    if config.get("device") == "cuda":
        config["device"] = "auto"  # the run may have moved to a machine without a GPU
    return resolve([config, changes], tasks, trained_on=trained_on)


def other_tasks(
    run: RunDir, tasks: str | TaskDistribution | None, options: Mapping[str, Any] | None
) -> TaskDistribution | None:
    """`tasks` or else the run's own, with `options` changed. None stands for its own, unchanged."""
    changes = merge([{"tasks": options}])["tasks"]
    if isinstance(tasks, str):
        return registry.make_tasks(tasks, **changes)
    if not isinstance(tasks, TaskDistribution | None):
        raise UsageError(f"tasks must be a name, a metarl.GymTasks or the like, not {tasks!r}")
    return (tasks or stored_setup(run, None).tasks).with_options(changes) if changes else tasks


def identity_of(run: RunDir, rebuilt: Setup | None = None) -> Identity:
    """Of the tasks that the run trained on.

    If they were `rebuilt` from its config.toml, that gives their options in standard form.
    """
    config = rebuilt.to_layer() if rebuilt else merge([run.config()])
    return identity_in(config["tasks"], run.fingerprint())
