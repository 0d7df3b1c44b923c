"""Names of agents and task distributions. Nothing is imported until it is asked for."""

import importlib
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from metarl.core.errors import Terminated, UsageError, located, unknown

if TYPE_CHECKING:
    from metarl.core.learner import Learner
    from metarl.tasks import TaskDistribution


class Entry(NamedTuple):
    target: str
    summary: str


AGENTS = {
    "maml-trpo": Entry("gradient:MamlTrpo", "MAML with a trust-region outer step"),
    "maml-pg": Entry("gradient:MamlPg", "MAML with a policy-gradient outer step"),
    "promp": Entry("gradient:Promp", "MAML with low-variance curvature and a clipped objective"),
    "rl2": Entry("memory:Rl2", "a recurrent policy that adapts in its memory, trained by PPO"),
    "rl2-a2c": Entry("memory:Rl2A2c", "the same, trained by advantage actor-critic"),
    "rl2-sac": Entry("memory:Rl2Sac", "the same, trained off-policy in far fewer steps"),
    "varibad": Entry("inference:Varibad", "PPO on the state and a learned belief about the task"),
    "pearl": Entry("inference:Pearl", "off-policy, acting on a sample from its belief"),
    "multitask": Entry("baselines.multitask:Multitask", "one PPO policy, fine-tuned at test time"),
    "oracle": Entry("baselines.multitask:Oracle", "the same policy, told the task"),
    "random": Entry("baselines.references:Random", "uniformly random actions"),
    "thompson": Entry("baselines.references:Thompson", "Thompson sampling, for Bernoulli bandits"),
    "ucb": Entry("baselines.references:Ucb", "upper confidence bounds, for Bernoulli bandits"),
    "gittins": Entry(
        "baselines.references:Gittins", "a finite-horizon index, for Bernoulli bandits"
    ),
}
FEW_SHOT_AGENTS = {
    "maml": Entry("few_shot.gradient:Maml", "initial weights that fine-tune well"),
    "reptile": Entry("few_shot.gradient:Reptile", "the same, by moving towards fine-tuned weights"),
    "pretrained": Entry("few_shot.gradient:Pretrained", "trained on all tasks, then fine-tuned"),
    "protonet": Entry("few_shot.metric:Protonet", "distance to each class's mean embedding"),
    "matching": Entry("few_shot.metric:Matching", "attention over the support set"),
    "relation": Entry("few_shot.metric:Relation", "a learned comparison with each class"),
    "siamese": Entry("few_shot.metric:Siamese", "a same-or-different score for each pair"),
    "mann": Entry("few_shot.mann:Mann", "an LSTM with an external memory"),
}

TASKS = {
    "bandit": Entry("bandits:Bernoulli", "Bernoulli arms"),
    "bandit-gaussian": Entry("bandits:Gaussian", "arms with normal rewards"),
    "bandit-dependent": Entry("bandits:Dependent", "two arms whose chances sum to one"),
    "bandit-informative": Entry("bandits:Informative", "one arm reveals which other pays most"),
    "bandit-restless": Entry("bandits:Restless", "two arms whose chances drift"),
    "two-step": Entry("two_step:TwoStep", "tells model-based from model-free choice"),
    "tabular-mdp": Entry("tabular:TabularMdp", "random MDPs of 10 states and 5 actions"),
    "navigation": Entry("navigation:Navigation", "a point seeks a hidden goal in the plane"),
    "gridworld": Entry("exploration.rooms:Gridworld", "find a hidden cell of a 5×5 room"),
    "dark-room": Entry("exploration.rooms:DarkRoom", "the same in 9×9, with no cost for a step"),
    "key-to-door": Entry("exploration.rooms:KeyToDoor", "find a hidden key, and then a door"),
    "semicircle": Entry("exploration.semicircle:Semicircle", "find a goal that pays only nearby"),
    "t-maze": Entry("exploration.t_maze:TMaze", "remember a cue along a corridor"),
    "harlow": Entry("exploration.harlow:Harlow", "learn in one try which of two objects pays"),
    "cheetah-dir": Entry("locomotion:CheetahDir", "run forward or back"),
    "cheetah-vel": Entry("locomotion:CheetahVel", "run at a hidden speed"),
    "ant-dir": Entry("locomotion:AntDir", "run in a hidden direction"),
    "ant-vel": Entry("locomotion:AntVel", "run at a hidden speed"),
    "ant-goal": Entry("locomotion:AntGoal", "walk to a hidden place"),
    "humanoid-dir": Entry("locomotion:HumanoidDir", "run in a hidden direction"),
    "walker-params": Entry("locomotion:WalkerParams", "run with hidden masses and friction"),
    "hopper-params": Entry("locomotion:HopperParams", "hop with hidden masses and friction"),
    "ml10": Entry("meta_world:Ml10", "Meta-World: 10 training classes, 5 held out"),
    "ml45": Entry("meta_world:Ml45", "Meta-World: 45 training classes, 5 held out"),
    "mt10": Entry("meta_world:Mt10", "Meta-World: 10 classes, goal and class shown"),
    "mt50": Entry("meta_world:Mt50", "Meta-World: 50 classes, goal and class shown"),
}

ML1_CLASSES = """
    assembly basketball bin-picking box-close button-press-topdown button-press-topdown-wall
    button-press button-press-wall coffee-button coffee-pull coffee-push dial-turn disassemble
    door-close door-lock door-open door-unlock hand-insert drawer-close drawer-open faucet-open
    faucet-close hammer handle-press-side handle-press handle-pull-side handle-pull lever-pull
    pick-place-wall pick-out-of-hole pick-place plate-slide plate-slide-side plate-slide-back
    plate-slide-back-side peg-insert-side peg-unplug-side soccer stick-push stick-pull push
    push-wall push-back reach reach-wall shelf-place sweep-into sweep window-open window-close
""".split()  # noqa: SIM905
TASKS |= {
    f"ml1-{name}": Entry(
        f"meta_world:ml1_{name.replace('-', '_')}", "Meta-World: one class, held-out goals"
    )
    for name in ML1_CLASSES
}
FEW_SHOT_TASKS = {
    "sinusoid": Entry("few_shot.sinusoid:Sinusoid", "regress a wave of hidden height and phase"),
    "omniglot": Entry("few_shot.omniglot:Omniglot", "tell handwritten characters apart"),
    "images": Entry("few_shot.images:Images", "classify a folder with a subfolder for each class"),
}


def available() -> dict[str, list[str]]:
    """What `metarl list` shows: agents, task distributions, and the pairs with a tuned preset."""
    from .presets import tuned_pairs

    agents, tasks = [*AGENTS, *FEW_SHOT_AGENTS], [*TASKS, *FEW_SHOT_TASKS]
    return {"agents": agents, "tasks": tasks, "presets": tuned_pairs()}


given_agents: dict[str, type] = {}


def register_agent(cls: type) -> str:
    """The class's `module:attribute`, which this process then knows without importing it."""
    name = f"{cls.__module__}:{cls.__name__}"
    given_agents[name] = cls
    return name


def agent_class(name: str) -> type["Learner[Any]"]:
    known = AGENTS | FEW_SHOT_AGENTS
    found = given_agents.get(name) or find(name, "agent", known, "metarl.agents")
    from metarl.core.learner import Learner

    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise UsageError(f"{name} is not a subclass of metarl.Agent")
    return found


def make_tasks(name: str, /, **options: Any) -> "TaskDistribution":
    """The task distribution with this registry name or `module:attribute`."""
    found = find(name, "task distribution", TASKS | FEW_SHOT_TASKS, "metarl.envs")
    from metarl.tasks import TaskDistribution

    if isinstance(found, TaskDistribution):
        tasks = found.with_options(options)
    elif isinstance(found, type) and issubclass(found, TaskDistribution):
        tasks = found.from_options(options)
    else:
        raise UsageError(f"{name} is not a metarl.TaskDistribution or a metarl.GymTasks")
    tasks.found_as = name
    if ":" not in name:
        tasks.name = name
    return tasks


def find(name: str, kind: str, known: Mapping[str, Entry], package: str) -> Any:
    """What a known name, or a user's `module:attribute`, stands for."""
    if name in known:
        return pkgutil.resolve_name(f"{package}.{known[name].target}")
    if ":" not in name:
        raise unknown(kind, name, known)
    module, _, attribute = name.rpartition(":")
    if not all(part.isidentifier() for part in module.split(".")):
        raise UsageError(f"{name!r} is not module:attribute, as in examples.pendulum:tasks")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        namespace = importlib.import_module(module)
    except Terminated:
        raise
    except (Exception, SystemExit) as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(
            f"{error.name}."
        )
        raise UsageError(f"cannot import {name}: {error if absent else located(error)}") from error
    if not hasattr(namespace, attribute):
        public = [key for key in vars(namespace) if not key.startswith("_")]
        raise unknown(kind, attribute, public, f"{module}:")
    return getattr(namespace, attribute)
