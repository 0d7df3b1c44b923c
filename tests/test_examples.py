import json

import pytest
from helpers import ROOT, command

import metarl


def test_the_pendulum_script_learns(capsys):
    from examples import pendulum

    def held_out_return(steps):
        pendulum.main(steps)
        return float(capsys.readouterr().out.split()[2])

    assert held_out_return(1) < -1000 and held_out_return(300_000) > -800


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
