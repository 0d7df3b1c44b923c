"""A run's settings: defaults, then presets, then a file, then the caller, each over the last."""

import math
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from . import presets, registry
from .agent import Learner
from .errors import UsageError
from .hardware import DeviceName
from .options import Count, Natural, Positive, build, option, option_values
from .problem import Problem
from .seeding import seeded_torch
from .tasks import TaskDistribution

Layer = Mapping[str, Any]  # shaped as config.toml is: run options, and [agent] and [tasks] tables
LearnerT = TypeVar("LearnerT", bound=Learner[Any])

AN_OBJECT = "(an object)"  # stands for the name of a distribution that has none
TaskCount = Annotated[int, Meta(ge=1, le=10_000_000)]
MAX_BATCH_STEPS = 20_000_000
MAX_BATCH_NUMBERS = 1_000_000_000


@dataclass(frozen=True)
class RunOptions:
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = option(0, "of weights, draws and noise")
    steps: Count | None = option(None, "budget in environment steps")
    minutes: Positive | None = option(None, "budget in minutes, validation included")
    first_horizon: Count | None = option(
        None, "cut training episodes to this many steps at first; they grow whole by the end"
    )
    jobs: Annotated[int, Meta(ge=1, le=4096)] = option(2, "pieces that each batch is cut into")
    workers: Annotated[int, Meta(ge=0, le=1024)] | None = option(None, "rollout processes")
    device: DeviceName = option("auto", "where the learner runs")
    validations: Natural = option(10, "how often over the budget to validate")
    validation_tasks: TaskCount = option(40, "tasks in each validation")


@dataclass(frozen=True)
class Setup:
    """Everything that a run is built from, checked."""

    run: RunOptions
    agent_name: str
    agent: Learner[Any]
    tasks: TaskDistribution

    def to_layer(self) -> dict[str, Any]:
        """The complete config.toml."""
        task_options = option_values(self.tasks) if self.tasks.name else {}
        return _stated(option_values(self.run)) | {
            "agent": {"name": self.agent_name} | _storable(option_values(self.agent.config)),
            "tasks": {"name": self.tasks.name or AN_OBJECT} | _storable(task_options),
        }


def _stated(values: Layer) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _storable(values: Layer) -> dict[str, Any]:
    """Options of other types cannot be set from a file, so they stay with their code."""
    plain = (str, int, float, list, tuple, dict)
    return {key: value for key, value in values.items() if isinstance(value, plain)}


def read_layer(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def merge(layers: Iterable[Layer]) -> dict[str, Any]:
    merged: dict[str, Any] = {"agent": {}, "tasks": {}}
    for layer in map(_stated, layers):
        if layer.keys() & {"steps", "minutes"}:  # either replaces the whole budget
            merged |= {"steps": None, "minutes": None}
        for key, value in layer.items():
            if key not in ("agent", "tasks"):
                merged[key.replace("-", "_")] = value
            elif isinstance(value, Mapping):
                merged[key] |= {name.replace("-", "_"): item for name, item in value.items()}
            elif isinstance(value, str):
                merged[key] |= {"name": value}
            else:
                raise UsageError(f"{key} cannot be {value!r}: expected a name or a [{key}] table")
    return merged


def resolve(
    layers: Iterable[Layer], tasks: TaskDistribution | None = None, stored: bool = False
) -> Setup:
    """Check the settings and build what they describe. `tasks` stands in for their name.

    A `stored` run's settings are complete, so today's presets have no say in them.
    """
    given = merge(layers)
    agent_name, tasks_name = given["agent"].pop("name", None), given["tasks"].pop("name", None)
    task_options = given.pop("tasks")
    if not isinstance(agent_name, str) or not (tasks or isinstance(tasks_name, str)):
        raise UsageError("name an agent and tasks, as in: metarl train rl2 bandit")
    agent_class = registry.agent_class(agent_name)
    if isinstance(tasks, TaskDistribution):
        tasks = tasks.with_options(task_options)
    elif tasks is not None:
        raise UsageError(f"tasks must be a name, a metarl.GymTasks or the like, not {tasks!r}")
    elif tasks_name == AN_OBJECT:
        raise UsageError(
            "this run was trained on a Python object, so use it from Python and pass tasks=..., "
            "as in metarl.evaluate(run, tasks=my_tasks)"
        )
    else:
        tasks = registry.make_tasks(tasks_name, **task_options)

    if agent_class.paradigm != tasks.paradigm:
        raise UsageError(
            f"{agent_name} is for {agent_class.paradigm}, but {tasks.name or 'this'} is "
            f"{tasks.paradigm}; `metarl list` shows the agents for each"
        )
    problem = Problem.of(tasks)
    beneath: list[Layer] = []
    if not stored:
        beneath = [tasks.run_defaults(), {"agent": agent_class.defaults(problem)}]
        beneath += presets.layers_for(agent_name, tasks.name, option_values(tasks))
    settings = merge([*beneath, given])
    del settings["tasks"]
    agent_options = settings.pop("agent")
    run = build(RunOptions, settings)
    agent = build_agent(agent_class, agent_options, problem, run.seed)
    _limit_batch(agent)
    return Setup(run, agent_name, agent, tasks)


def build_agent(cls: type[LearnerT], options: Layer, problem: Problem, seed: int) -> LearnerT:
    config = build(cls.Config, options, "agent.")
    with seeded_torch(seed, "weights"):
        return cls(config, problem)


def _limit_batch(agent: Learner[Any]) -> None:
    problem = agent.problem
    shape = {f"agent.{name}": size for name, size in agent.batch_shape().items()}
    shape["the tasks' horizon (or pulls)"] = problem.horizon
    steps = math.prod(shape.values())
    limit = min(
        MAX_BATCH_STEPS, MAX_BATCH_NUMBERS // (problem.observation_size + problem.action_size)
    )
    if steps > limit:
        largest = max(shape, key=shape.__getitem__)
        raise UsageError(
            f"a batch of {steps:,} steps is past the limit of {limit:,}: lower {largest}"
        )
