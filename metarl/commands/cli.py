"""The `metarl` command. It imports little until a command runs, so help comes at once."""

import argparse
import io
import json
import logging
import os
import shlex
import signal
import sys
import tomllib
from collections.abc import Sequence
from typing import Any, NoReturn

import metarl
from metarl.core.errors import RunError, UsageError, located, unknown


class Parser(argparse.ArgumentParser):
    """Its errors are one line, with the nearest match for a mistyped word."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def flags(self) -> list[str]:
        return [flag for action in self._actions for flag in action.option_strings]


def parse_value(text: str) -> Any:
    """As TOML would read it (2e6, 2_000_000, true, [64, 64]); 64,64 is a list; else it is text."""
    for candidate in (text, f"[{text}]") if "," in text else (text,):
        try:
            return tomllib.loads(f"value = {candidate}")["value"]
        except tomllib.TOMLDecodeError:
            pass
    return text


def build_parsers() -> tuple[Parser, dict[str, Parser]]:
    parser = Parser(prog="metarl", description="Train and evaluate agents that learn to learn.")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    commands: dict[str, Parser] = {}

    def command(name: str, summary: str, **settings: Any) -> Parser:
        commands[name] = subparsers.add_parser(name, help=summary, description=summary, **settings)
        return commands[name]

    def value(sub: Parser, flag: str, metavar: str, summary: str, **settings: Any) -> None:
        sub.add_argument(flag, metavar=metavar, help=summary, type=parse_value, **settings)

    train = command(
        "train",
        "train an agent on a task distribution",
        epilog="Set other options with --agent.OPTION V and --tasks.OPTION V. "
        "`metarl train AGENT TASKS --help` lists them.",
    )
    train.add_argument("agent", nargs="?", metavar="AGENT", help="a name, or module:attribute")
    train.add_argument("tasks", nargs="?", metavar="TASKS", help="a name, or module:attribute")
    train.add_argument("--config", metavar="FILE", help="settings in TOML; flags override them")
    train.add_argument("--out", metavar="DIR", help="a new directory (default: one under runs/)")
    value(train, "--seed", "N", "of weights, task draws and noise (default: 0)")
    train.add_argument(
        "--seeds", metavar="0-4|0,3,7", help="train these side by side, in DIR/seedN"
    )
    train.add_argument("--start-from", metavar="RUN", help="begin with that run's weights")
    value(train, "--first-horizon", "N", "start with training episodes cut to N steps")
    value(train, "--jobs", "N", "pieces that a batch is cut into (default: the cores)")
    value(train, "--validations", "N", "how often over the budget to validate (default: up to 10)")
    value(train, "--validation-tasks", "N", "tasks in each validation")

    tune = command(
        "tune",
        "search for an agent's best settings, on validation tasks",
        epilog="--agent.OPTION V fixes an option, and --tasks.OPTION V changes the tasks. "
        "The same command resumes a study.",
    )
    for name in ("agent", "tasks"):
        tune.add_argument(name, nargs="?", metavar=name.upper(), help="a name, or module:attribute")
    tune.add_argument("--out", metavar="DIR", help="the study's folder (default: one under runs/)")
    value(tune, "--minutes", "M", "for the whole study (default: 10, unless --trials is given)")
    value(tune, "--trials", "N", "settings to try, before the best are run again")
    value(tune, "--steps", "N", "budget of each trial (default: what the minutes allow)")
    value(tune, "--seed", "N", "of the search (default: 0)")
    tune.add_argument("--space", metavar="FILE", help="TOML that narrows or extends the ranges")
    tune.add_argument("--config", metavar="FILE", help="settings in TOML to start from")
    tune.add_argument(
        "--earlier",
        nargs="*",
        metavar="DIR",
        help="studies to learn from (default: those beside this one)",
    )
    tune.add_argument("--cold", action="store_true", help="learn from no earlier study")
    tune.add_argument("--ray", metavar="ADDRESS", help="run rollouts on this Ray cluster")

    resume = command("resume", "continue or extend a run, or a folder of seeds")
    for sub in (train, resume):
        value(sub, "--steps", "N", "total budget in environment steps")
        value(sub, "--minutes", "M", "total budget in minutes")

    evaluate = command(
        "eval",
        "score a run, by default on held-out tasks",
        epilog="--tasks.OPTION V changes an option of the tasks that are scored.",
    )
    evaluate.add_argument("--on", metavar="TASKS", help="other tasks: a name, or module:attribute")
    value(evaluate, "--tasks", "N", "how many, balanced over classes")
    evaluate.add_argument("--deterministic", action="store_true", help="last stage without noise")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    evaluate.add_argument("--per-task", action="store_true", help="JSON with each task's scores")
    for sub in (train, resume, evaluate):
        value(sub, "--workers", "N", "rollout processes; 0 runs in process (default: the cores)")
        sub.add_argument("--device", metavar="auto|cpu|cuda", help="where the learner runs")
        sub.add_argument("--ray", metavar="ADDRESS", help="run rollouts on this Ray cluster")

    report = command("report", "write an HTML page that compares runs")
    report.add_argument("runs", nargs="+", metavar="DIR", help="runs, or folders that hold them")
    report.add_argument("--out", metavar="FILE.html", help="default: report.html")
    report.add_argument(
        "--split", metavar="validation|test", help="default: validation for a sweep, else test"
    )
    report.add_argument(
        "--label", nargs=2, action="append", metavar=("DIR", "NAME"), help="name the runs in DIR"
    )

    video = command("video", "film a held-out task before and after adaptation")
    video.add_argument("--out", metavar="FILE", help=".mp4 or .gif (default: DIR/video.mp4)")
    video.add_argument("--group", metavar="CLASS", help="film a task of this class")

    export = command("export", "write one step of a run's policy as an ONNX model")
    export.add_argument("--out", metavar="FILE.onnx", help="default: DIR/policy.onnx")
    value(export, "--features", "X,Y", "the task, for an oracle")
    export.add_argument("--group", metavar="CLASS", help="the task's class, for private heads")
    for sub in (resume, evaluate, video, export):
        sub.add_argument("run", metavar="DIR", help="the run's directory")
    for sub in (evaluate, video, export, report):
        sub.add_argument(
            "--checkpoint",
            metavar="best|latest",
            help="default: the latest, unless the best is clearly better",
        )
    for sub in (evaluate, video):
        sub.add_argument("--split", metavar="train|validation|test", help="default: test")
        value(sub, "--stages", "K", "stages of adaptation (default: as in training)")
        value(sub, "--seed", "N", "of the task draw and the noise (default: 0)")

    command("list", "show agents, task distributions and tuned presets")
    check = command("check", "test a task distribution against the contract")
    check.add_argument("tasks", metavar="TASKS", help="a name, or module:attribute")
    return parser, commands


def split_options(words: Sequence[str], section: str) -> tuple[list[str], dict[str, Any]]:
    """Take `--section.OPTION [V]` out of the words. Without a value, an option is true."""
    rest: list[str] = []
    options: dict[str, Any] = {}
    waiting = list(words)
    while waiting:
        word = waiting.pop(0)
        if not word.startswith(f"--{section}."):
            rest.append(word)
            continue
        name, equals, text = word.removeprefix(f"--{section}.").partition("=")
        name = name.replace("-", "_")
        if not equals and waiting and not waiting[0].startswith("--"):
            equals, text = "=", waiting.pop(0)
        if not equals and name.startswith("no_"):
            options[name.removeprefix("no_")] = False
        else:
            options[name] = parse_value(text) if equals else True
    return rest, options


def run(words: list[str], forks: bool) -> int:
    parser, commands = build_parsers()
    if not words or words[0].startswith("-"):
        parser.parse_args(words)
        parser.print_help()
        return 0
    name, *words = words
    if name not in commands:
        raise unknown("command", name, commands)
    extra: dict[str, Any] = {}
    if name in ("train", "tune"):
        words, extra["agent_options"] = split_options(words, "agent")
    if name in ("train", "tune", "eval", "check"):
        words, extra["task_options"] = split_options(words, "tasks")
    for flag in (word.partition("=")[0] for word in words if word.startswith("--")):
        if flag not in commands[name].flags():
            raise unknown("option", flag, commands[name].flags())

    from . import printing

    wants_help = {"-h", "--help"} & set(words)
    if name == "train" and wants_help and len(words) > 2 and not words[0].startswith("-"):
        commands[name].print_help()
        printing.print_options(words[0], words[1], extra["task_options"])
        return 0
    arguments = vars(commands[name].parse_intermixed_args(words)) | extra

    if forks and name in ("train", "resume", "eval"):
        from metarl.sampling.forker import Forker

        Forker.prepare_spare()
    if "label" in arguments:
        arguments["labels"] = dict(arguments.pop("label"))
    if name == "list":
        printing.print_list()
    elif name in ("train", "resume"):
        path = shlex.quote(str(getattr(metarl, name)(**arguments)))
        print(f"Saved {path}\nNext: metarl eval {path}")
    elif name == "tune":
        printing.print_study(metarl.tune(**arguments))
    elif name == "eval":
        as_json = arguments.pop("json", False) or "per_task" in arguments
        with printing.output_to_stderr():  # an environment's own printing must not spoil the JSON
            result = metarl.evaluate(**arguments)
        if as_json:
            print(json.dumps(result))
        else:
            printing.print_evaluation(result)
    elif name == "check":
        problems = metarl.check(metarl.make_tasks(arguments["tasks"], **arguments["task_options"]))
        print("\n".join(f"problem: {line}" for line in problems) or "No problems found.")
        return 1 if problems else 0
    else:
        print(f"Saved {getattr(metarl, name)(**arguments)}")
    return 0


def main(words: Sequence[str], forks: bool = False) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(
            stream, io.TextIOWrapper
        ):  # it may lack Greek, or meet a name that is not text
            stream.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("metarl").setLevel(logging.INFO if sys.stderr.isatty() else logging.WARNING)
    try:
        return run(list(words), forks)
    except (UsageError, RunError) as error:
        print(f"metarl: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("metarl: interrupted; `metarl resume DIR` continues a run", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as in `metarl list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, MemoryError) as error:
        print(f"metarl: {located(error)}", file=sys.stderr)
        return 1


def program() -> int:
    """`main`, in a process that is metarl's alone."""
    return main(sys.argv[1:], forks=sys.platform == "linux")
