import csv
import ctypes.util
import re
import subprocess
import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from helpers import command, started, train_tiny
from toys import Guess

import metarl
from metarl.commands import video


def test_report_pools_seeds_and_stands_alone():
    runs = [train_tiny("rl2", "toys:OneSolvable", f"runs/<b>{seed}", seed=seed) for seed in (0, 1)]
    train_tiny("rl2", "toys:OneSolvable", "runs/gru", agent_options={"cell": "gru"})
    metarl.train("thompson", "bandit", out="runs/thompson")
    metarl.train("random", "toys:Guess", out="runs/two-classes")
    train_tiny("rl2", Guess(), "runs/object")
    scores = [metarl.evaluate(run, tasks=40) for run in runs]
    assert command("report", "runs", runs[0], "--split", "test", "--out", "out/page.html")[0] == 0

    rows = {
        row["agent"]: row for row in csv.DictReader(Path("out/page.csv").read_text().splitlines())
    }
    assert rows.keys() == {"rl2, cell lstm", "rl2, cell gru", "thompson", "random"}
    row = rows["rl2, cell lstm"]
    assert (row["runs"], row["tasks"], row["held_out"]) == ("2", "80", "False")
    assert float(row["return"]) == pytest.approx(np.mean([score["return"] for score in scores]))
    over_seeds = 12.706 * abs(scores[0]["return"] - scores[1]["return"]) / 2
    over_tasks = max(score["return_ci"][1] - score["return"] for score in scores)
    half = float(row["return_high"]) - float(row["return"])
    assert over_seeds <= half <= np.hypot(over_seeds, over_tasks) * 1.001
    assert float(row["success"]) == pytest.approx(0.05)

    page, images = Path("out/page.html").read_text(), list(Path("out/page-figures").glob("*.png"))
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * len(images)
    kinds = {image.stem.split("-")[1] for image in images}
    assert kinds == {"learning", "adaptation", "steps", "classes"}
    assert "runs/&lt;b&gt;0" in page and "runs/<b>" not in page
    assert "runs/object was trained on a Python object" in page


def assert_two_moving_halves(file):
    frames = iio.imread(file).astype(int)
    left, right = np.split(frames[:, 48:], 2, axis=2)
    assert min(np.abs(half[0] - half[-1]).max() for half in (left, right)) > 50
    assert np.abs(left[-1] - right[-1]).max() > 50


@pytest.mark.parametrize(
    ("agent", "tasks", "file"),
    [("maml-pg", "navigation", "v.gif"), ("thompson", "bandit", "v.mp4")],
)
def test_video(agent, tasks, file):
    run = train_tiny(agent, tasks, task_options={"horizon": 9} if tasks == "navigation" else {})
    assert command("video", run, "--out", file)[0] == 0
    assert_two_moving_halves(file)
    assert command("video", run, "--out", "v.txt")[0] == 2


@pytest.mark.parametrize("group", ["left", "right"])
def test_video_films_the_class_that_is_asked_for(group, monkeypatch):
    run = train_tiny("random", "toys:Guess", task_options={"discrete": True})
    film, filmed = video.film, []
    monkeypatch.setattr(video, "film", lambda *a: filmed.append(film(*a)) or filmed[-1])
    assert command("video", run, "--out", "v.gif", "--group", group)[0] == 0
    assert [take.group for take in filmed] == [group] * 2
    status, _, errors = command("video", run, "--group", "up")
    assert status == 2 and "left, right" in errors


@pytest.mark.parametrize(("tasks", "display"), [("cheetah-dir", ":417"), ("ml1-push", None)])
def test_mujoco_video_without_a_usable_display(tasks, display, monkeypatch):
    monkeypatch.setenv("DISPLAY", display) if display else monkeypatch.delenv("DISPLAY", False)
    with started(
        "video", train_tiny("random", tasks, task_options={"horizon": 4}), "--out", "v.gif"
    ) as child:
        errors = child.communicate()[1]
    if "libosmesa6" in errors and not ctypes.util.find_library("OSMesa"):
        pytest.skip("needs the system package libosmesa6")
    assert (child.returncode, errors) == (0, "")
    frames = iio.imread("v.gif")[:, 48:].astype(int)
    assert frames[0].std() > 20 and np.abs(frames[0] - frames[-1]).max() > 50


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
def test_pytorch_s_optimisers_still_load_after_a_film():
    """Both bring an LLVM, and the second to load could crash the process."""
    run = train_tiny("random", "cheetah-dir", task_options={"horizon": 2})
    script = f"""
import metarl, torch
metarl.video({str(run)!r}, out="v.gif")
torch.optim.Adam([torch.zeros(1)])"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_missing_renderer_names_its_package(monkeypatch):
    from metarl.envs import camera

    monkeypatch.delenv("DISPLAY", raising=False), monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setitem(camera.sys.modules, "mujoco.osmesa", None)
    status, _, errors = command("video", train_tiny("random", "cheetah-dir"))
    assert status == 2 and "libosmesa6" in errors
