import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from helpers import ROOT, command, tensors, train_tiny

import metarl
from metarl.history import read_history

FIXTURES = sorted(path.parent for path in (ROOT / "tests/stored_runs").glob("*/*/run.json"))


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_runs_of_every_released_format_open_whole(fixture, monkeypatch):
    monkeypatch.setattr(torch, "load", None)
    run = Path(shutil.copytree(fixture, "moved here"))
    (then,) = (json.loads(path.read_text()) for path in run.glob("evaluations/*.json"))
    now = metarl.evaluate(run, tasks=then["tasks"], device="cpu")
    assert now["trial_return"] == pytest.approx(then["trial_return"], rel=1e-3)
    assert metarl.report(run).exists()
    with monkeypatch.context() as patch:
        patch.setattr(pickle, "loads", None), patch.setattr(pickle, "Unpickler", None)
        assert metarl.load(run).state

    history = read_history(run)
    metarl.resume(run, steps=2 * history[-1]["steps"])
    assert read_history(run)[: len(history)] == history != read_history(run)


def test_there_are_fixtures():
    assert FIXTURES


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("best.safetensors", lambda content: content[:-10]),
        ("best.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1])),
        ("best.safetensors", lambda content: b""),
        ("best.safetensors", lambda content: pickle.dumps({})),
        ("run.json", lambda content: content[:20]),
        ("run.json", lambda content: b"[]"),
        ("run.json", lambda content: b'{"format": 1}'),
        ("config.toml", lambda content: b"\xff" + content),
    ],
)
def test_a_damaged_file_is_named(name, damage):
    file = train_tiny("rl2", "bandit", steps=1) / name
    file.write_bytes(damage(file.read_bytes()))
    status, _, errors = command("eval", "run")
    assert status == 2 and name in errors and errors.count("\n") == 1


def test_a_newer_format_and_changed_settings_are_refused():
    run = train_tiny("rl2", "bandit", steps=1)
    before = tensors(run)
    config = run / "config.toml"
    config.write_text(config.read_text().replace("memory = 6", "memory = 7"))
    assert "does not fit" in command("resume", run, "--steps", 1000)[2]
    assert before.keys() == tensors(run).keys()
    (run / "run.json").write_text(json.dumps({"format": 2}))
    assert "upgrade metarl" in command("eval", run)[2]
