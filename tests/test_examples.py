import json
import re
import shlex

import pytest
from helpers import ROOT, command

import metarl
from metarl import cli, registry
from metarl.options import option_fields


def test_pendulum_script():
    from examples import pendulum

    assert -2000 < pendulum.main(steps=1) < 0


def test_thermostat_is_learned_and_its_loaded_agent_adapts_by_hand():
    from examples.thermostat import Thermostat

    words = ["rl2", "examples.thermostat:Thermostat", "--tasks.spread", 2, "--out", "run"]
    small = ["--agent.hidden", 32, "--agent.memory", 16, "--agent.lr", 0.005]
    assert command("train", *words, *small, "--steps", 100_000)[0] == 0
    result = json.loads(command("eval", "run", "--json")[1])
    assert result["return"] > result["random"]["return"] / 2

    agent = metarl.load("run")
    for wanted in (-1.5, 1.5):
        agent.reset()
        env = Thermostat().gym_env({"wanted": wanted})
        observation, done = env.reset()[0], False
        while not done:
            observation, reward, _, done, _ = env.step(agent.act(observation, deterministic=True))
            agent.observe(reward, done)
        assert observation[0] == pytest.approx(wanted, abs=0.6)


def test_an_algorithm_from_outside_the_package_learns():
    def score(steps):
        tasks = "examples.thermostat:Thermostat"
        run = metarl.train("examples.reptile:Reptile", tasks, steps=steps, validations=0)
        return metarl.evaluate(run, tasks=100)["return"]

    assert score(300_000) > score(1) + 1.5
    assert len((ROOT / "examples/reptile.py").read_text().splitlines()) <= 80


def test_commands_in_the_docs_parse(monkeypatch):
    for name in ("train", "resume", "report", "video"):
        monkeypatch.setattr(metarl, name, lambda **arguments: "done", raising=False)
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    pattern = re.compile(r"^metarl ((?:train|resume|report|video) [^#\n]*)", re.MULTILINE)
    lines = [line for page in pages for line in pattern.findall(page.read_text())]
    assert lines
    for line in lines:
        assert cli.run(shlex.split(line)) == 0


def test_the_docs_name_every_option_and_distribution():
    docs = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    agents, tasks = metarl.available()["agents"], metarl.available()["tasks"]
    options = {f.name for a in agents for f in option_fields(registry.agent_class(a).Config)}
    families = {name for name in tasks if not name.startswith("ml1-")}
    assert not [n for n in options | families if f"{n.replace('_', '-')}`" not in docs]
