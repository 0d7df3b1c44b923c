import contextlib
import dataclasses
import io
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

import metarl
from metarl.commands import cli
from metarl.run.config import resolve
from metarl.run.run_dir import RunDir
from metarl.sampling.sampler import Sampler

ROOT = Path(__file__).parent.parent
MAML = ["maml-trpo", "maml-pg", "promp"]
RECURRENT = ["rl2", "rl2-a2c"]
OFF_POLICY = ["rl2-sac", "pearl"]
REPLAYING = [*OFF_POLICY, "varibad"]
TRAINABLE = [*MAML, *RECURRENT, *REPLAYING, "multitask", "oracle"]


# Starting workers takes seconds, so `make test` runs most tests without, and `make test-all` with.
WORKERS = int(os.environ.get("TEST_WORKERS", 0))


def tiny(agent, **options):
    if agent not in TRAINABLE:
        return options
    small = {"tasks_per_batch": 4, "episodes": 3, "hidden": [5]}
    if agent in (*RECURRENT, "rl2-sac", "varibad"):
        small["memory"] = 6
    if agent in OFF_POLICY:
        small |= {"critic_hidden": [5], "reuse": 2}
    return small | options


def as_tasks(tasks):
    return metarl.make_tasks(tasks) if isinstance(tasks, str) else tasks


def make(agent, tasks, seed=0, **options):
    """A tiny agent that has calibrated, with its weights shaken so that none is special."""
    layer = {"seed": seed, "agent": {"name": agent, **tiny(agent, **options)}}
    setup = resolve([layer], as_tasks(tasks), use_presets=False)
    sampler = Sampler(setup.tasks, problem=setup.agent.problem)
    setup.agent.measure_scales(sampler)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in setup.agent.parameters():
            parameter += 0.2 * torch.randn(parameter.shape, generator=generator)
    return setup.agent, sampler


def train_tiny(agent, tasks, out="run", steps=1000, agent_options=None, **settings):
    defaults = {"validations": 2, "validation_tasks": 3, "workers": 0, "device": "cpu"}
    if isinstance(tasks, metarl.GymTasks):  # as users run them
        defaults["workers"] = WORKERS
    options = tiny(agent, **agent_options or {})
    return metarl.train(
        agent, tasks, out=out, steps=steps, agent_options=options, **defaults | settings
    )


def tensors(run, which="latest"):
    return RunDir.open(run).load(which).tensors


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def with_garbage(episodes):
    """The same episodes, with wild numbers in their padding."""
    assert not episodes.mask.all()
    seen = torch.arange(episodes.observation.shape[2]) <= episodes.length.unsqueeze(-1)
    return dataclasses.replace(
        episodes,
        observation=episodes.observation.where(seen.unsqueeze(-1), torch.nan),
        action=episodes.action.where(episodes.mask.unsqueeze(-1), 1e9),
        reward=episodes.reward.where(episodes.mask, -1e9),
    )


def command(*words):
    """The command line, in this process: its status, output and errors."""
    output, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            status = cli.main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
    return status, output.getvalue(), errors.getvalue()


def flags(options):
    return [f"--agent.{name}={value}" for name, value in options.items()]


@contextlib.contextmanager
def started(*words):
    """The command line, in a process of its own."""
    words = [sys.executable, "-m", "metarl", *map(str, words)]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
