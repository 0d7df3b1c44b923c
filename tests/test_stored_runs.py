import csv
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from few_shot_toys import write_folder
from helpers import ROOT, command, tensors, train_tiny
from stored_tasks import dials

import metarl
from metarl.run.history import read_history
from metarl.run.run_dir import RunDir

FIXTURES = sorted(path.parent for path in (ROOT / "tests/stored_runs").glob("*/*/run.json"))


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_runs_of_every_released_format_open_whole(fixture, monkeypatch):
    monkeypatch.setattr(torch, "load", None)
    run = Path(shutil.copytree(fixture, "moved here"))
    (then,) = (json.loads(path.read_text()) for path in run.glob("evaluations/*.json"))
    write_folder("images")
    tasks = dials if then["distribution"]["name"] == "(an object)" else None
    measure = next(name for name in ("return", "mse", "accuracy") if name in then)

    metarl.report(run)
    (row,) = csv.DictReader(Path("report.csv").read_text().splitlines())
    assert float(row[measure]) == pytest.approx(then[measure])
    now = metarl.evaluate(run, tasks=tasks, count=then["tasks"], device="cpu", per_task=True)
    np.testing.assert_allclose(now["per_task"][measure], then["per_task"][measure], rtol=1e-3)
    assert now["own_tasks"] is (None if tasks else True)
    with monkeypatch.context() as patch:
        patch.setattr(pickle, "loads", None), patch.setattr(pickle, "Unpickler", None)
        assert metarl.load(run).problem.horizon

    history, before = read_history(run), tensors(run)
    metarl.resume(run, steps=2 * history[-1]["steps"], tasks=tasks)
    assert read_history(run)[: len(history)] == history != read_history(run)
    old, new = (
        sorted(v for k, v in x.items() if k.endswith("/step")) for x in (before, tensors(run))
    )
    assert all(now > 1.5 * then for then, now in zip(old, new, strict=True))  # Adam carried on
    assert RunDir.open(run).problem().actions_start_inside is False


def test_there_are_fixtures():
    assert FIXTURES


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("latest.safetensors", lambda content: content[:-10]),
        ("latest.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1])),
        ("latest.safetensors", lambda content: b""),
        ("latest.safetensors", lambda content: pickle.dumps({})),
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
    (run / "run.json").write_text(json.dumps({"format": 3}))
    assert "upgrade metarl" in command("eval", run)[2]
