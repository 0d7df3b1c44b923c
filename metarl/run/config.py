"""A run's settings: defaults, then presets, then a file, then the caller, each over the last."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

from msgspec import Meta

from metarl.core import actions, spaces
from metarl.core.errors import UsageError
from metarl.core.hardware import DeviceName, usable_cores
from metarl.core.isolation import isolated
from metarl.core.learner import Learner, require_current_optimisers
from metarl.core.options import (
    Count,
    Natural,
    Positive,
    build,
    option,
    option_fields,
    option_values,
)
from metarl.core.problem import Problem
from metarl.tasks import TaskDistribution, problem_of
from metarl.tasks.identity import Fingerprint, Identity, is_built_in

from . import presets, registry, sizes
from .files import as_json

Layer = Mapping[str, Any]  # shaped as config.toml is: run options, and [agent] and [tasks] tables

AN_OBJECT = "(an object)"  # stands for the name of a distribution that has none
# The parts of a problem that do not decide how a policy's inputs and outputs are laid out.
OF_THE_TASKS = "horizon feature_size groups kind trial_episodes sparse_rewards metrics".split()  # noqa: SIM905
TaskCount = Annotated[int, Meta(ge=1, le=10_000_000)]
# By default, validation may take this share of the budget, or these steps in even the shortest run.
VALIDATION_SHARE, VALIDATION_STEPS, FEWEST_VALIDATION_TASKS = 0.07, 20_000, 10


@dataclass(frozen=True)
class RunOptions:
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = option(
        0, "seeds the weights, the task draws and all noise"
    )
    steps: Count | None = option(
        None, "budget in environment steps, with inner-loop episodes and without validation"
    )
    minutes: Positive | None = option(
        None, "budget in minutes of training and validation, after start-up"
    )
    first_horizon: Count | None = option(
        None, "cut training episodes to this many steps at first; they grow whole by the end"
    )
    jobs: Annotated[int, Meta(ge=1, le=4096)] = option(
        2, "pieces that each batch is cut into; a new run has one for each core"
    )
    workers: Annotated[int, Meta(ge=0, le=1024)] | None = option(
        None, "rollout processes; 0 plays in this one"
    )
    device: DeviceName = option(
        "auto", "where the learner runs: cpu, cuda, or a GPU if there is one"
    )
    validations: Natural = option(10, "how often over the budget to validate; 0 is never")
    validation_tasks: TaskCount = option(40, "tasks in each validation")
    start_from: str | None = option(
        None, "a run whose weights and normalisers this one begins with"
    )


@dataclass(frozen=True)
class Origin:
    """What a new run must share with the one whose weights it starts from."""

    problem: Problem
    agent_options: Layer


@dataclass(frozen=True)
class Setup:
    """Everything that a run is built from, checked."""

    run: RunOptions
    agent_name: str
    agent: Learner[Any]
    tasks: TaskDistribution

    def to_layer(self) -> dict[str, Any]:
        """The complete config.toml."""
        task_options = option_values(self.tasks) if self.tasks.found_as else {}
        task_options.pop("name", None)  # the user's label, which the fingerprint holds
        return _stated(option_values(self.run)) | {
            "agent": {"name": self.agent_name} | _storable(option_values(self.agent.config)),
            "tasks": {"name": self.tasks.found_as or AN_OBJECT} | _storable(task_options),
        }


def _stated(values: Layer) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _storable(values: Layer) -> dict[str, Any]:
    """Options of other types cannot be set from a file, so they stay with their code."""
    plain = (str, int, float, list, tuple, dict)
    return {key: value for key, value in values.items() if isinstance(value, plain)}


def identity_in(table: Layer, fingerprint: Fingerprint | None) -> Identity:
    """From a [tasks] table."""
    options = as_json(table)
    name = options.pop("name", AN_OBJECT)
    return Identity("" if name == AN_OBJECT else name, options, fingerprint)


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
    layers: Iterable[Layer],
    tasks: TaskDistribution | None = None,
    trained_on: Problem | None = None,
    use_presets: bool = True,
    sparse_rewards: bool = False,
    origin: Origin | None = None,
) -> Setup:
    """Check the settings and build what they describe. `tasks` stands in for their name.

    A stored run gives what it was `trained_on`. Its settings are complete, so today's presets and
    defaults have no say in them. `sparse_rewards` is given once they have been measured to be so.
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
            f"{agent_name} is for {agent_class.paradigm}, but {tasks.found_as or 'this'} is "
            f"{tasks.paradigm}; `metarl list` shows the agents for each"
        )
    problem = replace(problem_of(tasks), keeps_images=agent_class.reads_pixels)
    if sparse_rewards:
        problem = replace(problem, sparse_rewards=True)
    if origin:
        problem = _as_the_agent_knows_it(problem, origin.problem)
    beneath: list[Layer] = []
    if trained_on:
        known = _as_the_agent_knows_it(problem, trained_on)
        problem = replace(
            known,
            feature_size=trained_on.feature_size,
            groups=trained_on.groups,
            trial_episodes=trained_on.trial_episodes,
        )
    elif use_presets:
        beneath = [tasks.run_defaults(), {"steps": agent_class.default_steps}]
        beneath += [{"agent": agent_class.defaults(problem)}]
        if is_built_in(tasks.found_as):
            beneath += presets.layers_for(agent_name, tasks.found_as, option_values(tasks))
    if origin:
        ours = {field.name for field in option_fields(agent_class.Config)}
        inherited = ours.intersection(origin.agent_options, agent_class.network_options)
        beneath.append({"agent": {name: origin.agent_options[name] for name in inherited}})
    settings = merge([*beneath, given])
    del settings["tasks"]
    agent_options = settings.pop("agent")
    run = build(RunOptions, settings)
    is_new = use_presets and not trained_on
    if is_new and not tasks.cheap and (run.jobs if "jobs" in settings else usable_cores()) > 2:
        agent_options = {**agent_class.defaults_on_many_cores, **agent_options}
    agent = build_agent(agent_class, agent_options, problem, run.seed)
    sizes.limit_batch(agent)
    if is_new and "jobs" not in settings:
        run = replace(run, jobs=sizes.jobs_for_this_machine(agent))
    if is_new and not given.keys() & {"validations", "validation_tasks"}:
        run = _with_brief_validation(run, agent.scoring_cost(tasks), len(problem.groups))
    return Setup(run, agent_name, agent, tasks)


def _with_brief_validation(run: RunOptions, cost: float, classes: int) -> RunOptions:
    """Fewer tasks, and then fewer validations, until they take a small share of the budget."""
    if not (run.steps and cost and run.validations):
        return run
    affordable = max(VALIDATION_SHARE * run.steps, VALIDATION_STEPS) / cost  # tasks, in all
    classes = max(classes, 1)
    each = int(affordable / (run.validations + 1)) // classes * classes  # the start has one too
    each = min(max(each, classes, FEWEST_VALIDATION_TASKS), run.validation_tasks)
    validations = min(max(int(affordable / each) - 1, 1), run.validations)
    return replace(run, validations=validations, validation_tasks=each)


def build_agent[LearnerT: Learner[Any]](
    cls: type[LearnerT], options: Layer, problem: Problem, seed: int
) -> LearnerT:
    config = build(cls.Config, options, "agent.")
    with isolated(seed, "weights"), sizes.limited_weights():
        agent = cls(config, problem)
        agent.configure_optimisers()
    require_current_optimisers(agent)
    return agent


def _as_the_agent_knows_it(now: Problem, then: Problem) -> Problem:
    """Its inputs keep the order of training, whatever order these tasks list their keys in."""
    if spaces.layout(then.observation_space) != spaces.layout(now.observation_space):
        raise UsageError(
            f"the run's observation_space was {then.observation_space}, but these tasks have "
            f"{now.observation_space}"
        )
    if not actions.same_actions(then.action_space, now.action_space):
        raise UsageError(
            f"the run's action_space was {then.action_space}, but these tasks have "
            f"{now.action_space}"
        )
    if then.masked != now.masked and not then.ignores_masks:
        had, have = ("had", "have none") if then.masked else ("had no", "have them")
        raise UsageError(f"the run's tasks {had} action masks, but these {have}")
    orders = [[path for path, _ in spaces.leaves(each.action_space)] for each in (then, now)]
    if then.masked and orders[0] != orders[1]:
        raise UsageError(f"the run's masks were in the order of {then.action_space}")
    return replace(
        then,
        action_space=now.action_space if orders[0] == orders[1] else then.action_space,
        **{name: getattr(now, name) for name in OF_THE_TASKS},
    )
