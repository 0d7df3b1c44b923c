import fnmatch
import json
import os
import pty
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from few_shot_toys import write_omniglot
from helpers import command, flags, same, tensors, tiny, train_tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import metarl
from metarl.run import presets, registry
from metarl.run.config import resolve
from metarl.run.run_dir import RunDir

QUICK = [*flags(tiny("rl2")), "--validation-tasks", 5]


def config_of(run):
    return tomllib.loads(Path(run, "config.toml").read_text())


def test_train_then_eval():
    status, output, errors = command("train", "rl2", "bandit", "--steps", "1e3", *QUICK)
    run = "runs/rl2-bandit-seed0"
    assert status == 0 and re.fullmatch("100% .*\n", errors) and run in output
    result = json.loads(command("eval", run, "--json", "--tasks", 50, "--stages", 4)[1])
    assert result == metarl.evaluate(run, tasks=50, stages=4)
    assert (result["split"], result["tasks"], result["success"]) == ("test", 50, None)
    assert [stage["episodes_seen"] for stage in result["curve"]] == [0, 1, 2, 3]
    assert result["return"] == result["curve"][-1]["return"]
    assert result["trial_return"] == pytest.approx(sum(s["return"] for s in result["curve"]))
    assert "random policy" in command("eval", run, "--tasks", 1)[1]
    assert f"{run}-2" in command("train", "rl2", "bandit", "--steps", 1, *QUICK)[1]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("train rl3 bandit", "'rl2'"),
        ("train rl2 cheeta-vel", "'cheetah-vel'"),
        ("train rl2 ml1-raech", "'ml1-reach'"),
        ("trian rl2 bandit", "'train'"),
        ("train rl2", "name an agent and tasks"),
        ("train rl2 bandit --step 5", "'--steps'"),
        ("train rl2 bandit --first-horizon 0", "first_horizon"),
        ("train rl2 bandit --agent.gama 1", "'agent.gamma'"),
        ("train rl2 bandit --agent.gamma 2", "agent.gamma"),
        ("train rl2 bandit --agent.lr nan", "agent.lr"),
        ("train rl2 bandit --agent.lr inf", "agent.lr"),
        ("train rl2 bandit --agent.lr", "agent.lr"),
        ("train rl2 bandit --agent.cell rnn", "lstm, gru"),
        ("train rl2 bandit --agent.hidden 64,0", "agent.hidden"),
        ("train rl2 bandit --tasks.arms 1", "tasks.arms"),
        ("train rl2 bandit --tasks.pulls=2.5", "tasks.pulls"),
        ("train rl2 bandit --steps -5", "steps"),
        ("train rl2 bandit --steps many", "steps"),
        ("train rl2 bandit --minutes 0", "minutes"),
        ("train rl2 bandit --workers -1", "workers"),
        ("train rl2 bandit --seed -1", "seed"),
        ("train rl2 bandit --device tpu", "device"),
        ("train rl2 bandit --agent.tasks-per-batch 1e9", "lower agent.tasks_per_batch"),
        ("train maml-trpo navigation --agent.episodes 1e6", "lower agent.episodes"),
        ("train rl2 bandit --tasks.pulls 1e8", "pulls"),
        ("train rl2 nowhere:tasks", "nowhere"),
        ("train rl2 toys:Gess", "'toys:Guess'"),
        ("train toys:Guess bandit", "metarl.Agent"),
        ("train --config missing.toml", "missing.toml"),
        ("eval nowhere", "not a run"),
        ("resume nowhere", "not a run"),
        ("report nowhere", "not a run"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(words, named, tmp_path):
    status, output, errors = command(*words.split())
    assert (status, output) == (2, "")
    assert named in errors and errors.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flag", ["--split tset", "--tasks 0", "--stages 0", "--checkpoint last"])
def test_bad_evaluation_options_are_named(flag):
    status, _, errors = command("eval", metarl.train("random", "bandit"), *flag.split())
    assert status == 2 and flag.split()[0][2:] in errors


def test_nothing_that_exists_is_overwritten(tmp_path):
    run = train_tiny("rl2", "bandit")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/run.json").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for out in (run, "notes", "notes/run.json", "notes/run.json/below"):
        assert command("train", "random", "bandit", "--out", out)[0] == 2
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize("steps", ["2e3", "2_000", '"2000"', "2000.0"])
def test_a_run_s_config_repeats_it_even_when_saved_on_windows(steps):
    first = train_tiny("maml-pg", "bandit", steps=2000, seed=3, task_options={"arms": 3})
    text = (first / "config.toml").read_text().replace("steps = 2000", f"steps = {steps}")
    Path("mine.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert command("train", "--config", "mine.toml", "--out", "again")[0] == 0
    assert same(tensors("again"), tensors(first))
    assert config_of("again") == config_of(first)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("sed = 1", "'seed'"),
        ("steps = true", "steps"),
        ("agent = 3", "agent"),
        ("[agnet]", "agnet"),
        ("x", "line 1"),
    ],
)
def test_a_faulty_config_file_is_named(text, named):
    Path("mine.toml").write_text(text + "\n")
    status, _, errors = command("train", "rl2", "bandit", "--config", "mine.toml")
    assert status == 2 and named in errors


def test_flags_override_the_file_and_either_budget_replaces_both():
    Path("mine.toml").write_text('agent = "rl2"\ntasks = "bandit"\nseed = 4\nsteps = 1e9\n')
    words = [
        "--config",
        "mine.toml",
        "--minutes",
        0.005,
        "--out",
        "run",
        "--agent.no-critic-sees-task",
    ]
    assert command("train", *words, *QUICK)[0] == 0
    config = config_of("run")
    assert (config["seed"], config["minutes"], config["agent"]["memory"]) == (4, 0.005, 6)
    assert "steps" not in config and config["agent"]["critic_sees_task"] is False


def test_every_preset_is_valid_and_takes_effect():
    for pair in presets.tuned_pairs():
        agent, pattern, *when = pair.split()
        options = {flag[8:]: int(value) for flag, value in zip(when[::2], when[1::2], strict=True)}
        name = fnmatch.filter(metarl.available()["tasks"], pattern)[0]
        options |= write_omniglot(agent) if name == "omniglot" else {}
        layer = resolve([{"agent": agent, "tasks": {"name": name, **options}}]).to_layer()
        preset = presets.layers_for(agent, name, layer["tasks"])[-1]
        stored = json.loads(json.dumps(layer))
        assert preset.get("agent", {}).items() <= stored["agent"].items()
        assert stored["steps"] == preset["steps"]


@pytest.mark.parametrize("agent", ["maml-trpo", "rl2"])
def test_tensorboard_shows_what_the_docs_promise(agent):
    events = EventAccumulator(str(train_tiny(agent, "toys:OneSolvable"))).Reload()
    scores = {
        f"{split}/{measure}_{when}"
        for split in ("train", "validation")
        for measure in ("return", "success")
        for when in ("before", "after")
    }
    learner = {f"learner/{name}" for name in ("policy_loss", "kl", "entropy", "explained_variance")}
    times = {"time/sampling_seconds", "time/learning_seconds"}
    assert scores | learner | times <= set(events.Tags()["scalars"])
    assert events.Scalars("validation/return_after")[-1].step >= 1000


def test_list_and_help_import_nothing_heavy_and_a_bandit_never_imports_mujoco():
    script = (
        "import sys; from metarl.commands.cli import main\n"
        "main(['list']); main([]); assert not {'torch', 'numpy'} & set(sys.modules)\n"
        "main(['train', 'thompson', 'bandit']); assert 'mujoco' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert all(name in output for name in [*registry.AGENTS, *registry.TASKS, "Saved"])


def test_help_lists_a_pair_s_options():
    output = command("train", "maml-trpo", "bandit", "--help")[1]
    assert "--agent.inner-lr" in output and "--tasks.arms" in output


def test_the_progress_bar_shows_on_a_terminal():
    terminal, child_end = pty.openpty()
    words = [sys.executable, "-m", "metarl", "train", "rl2", "bandit", "--steps", 500, *QUICK]
    subprocess.run(
        map(str, words), stderr=child_end, check=True, env=os.environ | {"TERM": "xterm"}
    )
    shown = os.read(terminal, 100_000).decode()
    os.close(terminal), os.close(child_end)
    assert all(word in shown for word in ("return", "steps/s", "left"))


def test_a_new_run_takes_all_cores_and_repeats_on_fewer(monkeypatch, caplog):
    short = {"steps": 50, "task_options": {"horizon": 2}}
    with monkeypatch.context() as larger:
        larger.setattr("loky.cpu_count", lambda: 6)
        run = train_tiny("rl2", "cheetah-dir", **short)
        assert RunDir(run).config()["jobs"] == 6 and not caplog.text
        assert RunDir(train_tiny("rl2", "bandit", "cheap")).config()["jobs"] == 1
        train_tiny("rl2", "cheetah-dir", "told", jobs=1, workers=None, **short)
        assert "--jobs 6" in caplog.text
        train_tiny("rl2", "cheetah-dir", "spare", jobs=1, workers=9, **short)
        assert "1 of 9 workers" in caplog.text
    again = metarl.train(config=run / "config.toml")
    assert same(tensors(run), tensors(again))
    assert not same(tensors(run), tensors(train_tiny("rl2", "cheetah-dir", "two", jobs=2, **short)))
