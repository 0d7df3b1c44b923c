"""What a worker needs in order to stand in for this process: its paths, modules and ids."""

import copy
import os
import pickle
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec

from metarl.core.errors import UsageError

from . import transport, user_modules


@dataclass(frozen=True)
class Replica:
    folder: Path
    import_path: list[str]
    modules: dict[str, user_modules.UserModule]
    registrations: dict[str, bytes]  # Gymnasium's, by id
    content: bytes

    @classmethod
    def of(cls, content: Any) -> Self:
        modules = {}
        for module in user_modules.users_modules():
            if getattr(module.__spec__, "_initializing", False):
                # It is training as it is imported, and a worker that imported it would train too.
                cloudpickle.register_pickle_by_value(module)
            elif captured := user_modules.capture(module):
                modules[module.__name__] = captured
        registrations = {}
        for name, spec in list(gymnasium.registry.items()):
            with suppress(Exception):  # one that cannot be sent matters only if it is made
                registrations[name] = transport.dumps(_with_entry_point_resolved(spec))
        try:
            pickled = transport.dumps(content)
        except Exception as error:
            raise UsageError(
                f"these tasks cannot be sent to workers ({error}); build simulators inside the "
                "environment, or train a single run with workers set to 0"
            ) from None
        return cls(Path.cwd(), import_path(), modules, registrations, pickled)

    def adopt(self) -> Any:
        """Set this process up as the captured one was, and return the content."""
        with suppress(OSError):  # another machine may not have the folder
            os.chdir(self.folder)
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        user_modules.Importer(self.modules).install()
        with warnings.catch_warnings(action="ignore"):  # the parent has shown them already
            content, specs = pickle.loads(self.content), {}
            for name, pickled in self.registrations.items():
                with suppress(Exception):
                    specs[name] = pickle.loads(pickled)
        # Last, since those imports may register ids that the parent went on to change.
        gymnasium.registry.update(specs)
        return content


def import_path() -> list[str]:
    return [str(Path(entry).absolute()) for entry in sys.path if isinstance(entry, str)]


def _with_entry_point_resolved(spec: EnvSpec) -> EnvSpec:
    """Text such as "__main__:Maze" would mean something else in a worker."""
    module, _, attribute = str(spec.entry_point).partition(":")
    if module not in sys.modules or module.startswith("gymnasium."):
        return spec
    resolved = copy.copy(spec)
    resolved.entry_point = getattr(sys.modules[module], attribute)
    return resolved
