"""Sweeps, labels, differences, and the files that go into a paper."""

import csv
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import command, train_tiny
from hypothesis import given
from hypothesis import strategies as st
from toys import Guess

import metarl
from metarl.reporting import figures, latex, statistics
from metarl.run.run_dir import RunDir


def rows(*words):
    status, _, errors = command("report", *words)
    assert status == 0, errors
    return {
        row["agent"]: row
        for row in csv.DictReader(Path("report.csv").read_text("utf-8").splitlines())
    }


def test_a_sweep_is_compared_on_validation_tasks_and_never_touches_the_test_tasks():
    short = {"task_options": {"horizon": 5}}
    for name, lr in (("a", 0.01), ("b", 0.02)):
        train_tiny("rl2", "navigation", f"runs/{name}", agent_options={"lr": lr}, **short)
    metarl.train("random", "navigation", out="runs/c", **short)
    found = rows("runs")
    assert {row["split"] for row in found.values()} == {"validation"}
    assert {e["split"] for run in Path("runs").iterdir() for e in RunDir(run).evaluations()} == {
        "validation"
    }
    expected = metarl.evaluate("runs/a", split="validation")["return"]
    assert float(found["rl2, lr 0.01"]["return_seed0"]) == expected
    assert {row["split"] for row in rows("runs/a", "runs/c").values()} == {"test"}

    found = rows("runs", "--split", "test", "--label", "runs", "Ours", "--label", "runs/c", "a=b")
    assert found.keys() == {"Ours, lr 0.01", "Ours, lr 0.02", "a=b"}
    assert (
        float(found["Ours, lr 0.01"]["return"]) == metarl.evaluate("runs/a")["return"] != expected
    )
    assert "holds none of these runs" in command("report", "runs", "--label", "elsewhere", "x")[2]


def test_the_checkpoint_can_be_chosen_and_an_object_s_runs_are_scored():
    run = train_tiny("rl2", Guess(), validations=5, agent_options={"lr": 1e-9})
    shutil.copy(train_tiny("rl2", Guess(), "early", steps=100) / "best.safetensors", run)
    for checkpoint in ("best", "latest"):
        metarl.report(run, tasks=Guess(), checkpoint=checkpoint)
        (row,) = csv.DictReader(Path("report.csv").read_text().splitlines())
        assert (int(row["train_steps"]) >= 1000) == (checkpoint == "latest")


@pytest.mark.parametrize("seeds", [2, 5])
def test_the_interval_of_a_difference_covers_it_and_gains_from_pairing(seeds):
    rng, covered, widths = np.random.default_rng(0), [], []
    for _ in range(300):
        tasks = 10 * rng.normal(size=30)
        first, second = (
            list(level + tasks + rng.normal(size=(seeds, 1)) / 4 + rng.normal(size=(seeds, 30)))
            for level in (1, 0)
        )
        paired, unpaired = (statistics.difference(first, second, same) for same in (True, False))
        covered.append((paired.low < 1 < paired.high, paired.low < 30 < paired.high))
        widths.append((paired.high - paired.low) / (unpaired.high - unpaired.low))
    assert np.mean(covered, axis=0) == pytest.approx([0.975, 0], abs=0.03)
    assert np.median(widths) < 0.7


@given(st.text())
def test_any_name_becomes_plain_balanced_latex(name):
    text = latex.escaped(name)
    bare = text.replace(r"\{", "").replace(r"\}", "").replace(r"\$", "")
    assert text.isascii() and text.isprintable()
    assert bare.count("{") == bare.count("}") and bare.count("$") % 2 == 0


AWKWARD = r"[RL²] 100% a_b & c#1 ~^\input{x} $é“λ” 学习 <|>" + " and a long tail" * 6


@pytest.fixture
def three_agents():
    for agent, options in (("rl2", {"episodes": 2}), ("maml-pg", {"episodes": 20}), ("oracle", {})):
        train_tiny(agent, "toys:Guess", f"runs/{agent}", 200, options, validations=1)
        metarl.evaluate(f"runs/{agent}", tasks=10)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_table_compiles_with_any_name(three_agents):
    rows("runs", "--label", "runs/rl2", AWKWARD)

    def compiles(body):
        Path("paper.tex").write_text(
            rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
        )
        words = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        return subprocess.run(words, capture_output=True).returncode == 0

    assert compiles(r"\input{report-table}")
    assert not compiles(AWKWARD)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_figures_hold_their_legends_and_give_each_agent_room(three_agents, monkeypatch):
    drawn, saved = [], figures.saved
    monkeypatch.setattr(figures, "saved", lambda f, kind: drawn.append(f) or saved(f, kind))
    rows("runs", "--label", "runs/rl2", AWKWARD)
    files = Path("report-figures")
    assert (files / "1-adaptation-return.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in (files / "1-adaptation-return.svg").read_text("utf-8")
    assert "minus" in Path("report.html").read_text("utf-8")
    for figure in drawn:
        box = figure.legends[0].get_window_extent()
        assert 0 <= box.x0 < box.x1 <= figure.bbox.width
    (axes,) = {f.axes[0] for f in drawn if "episodes on the task" in f.axes[0].get_xlabel()}
    start, one, twenty = axes.transData.transform([(0, 0), (1, 0), (20, 0)])[:, 0]
    assert (one - start) / (twenty - start) > 0.25
    (oracle,) = (line for line in axes.lines if line.get_label() == "oracle")
    assert list(oracle.get_xdata()) == [0, 1]  # the whole width
