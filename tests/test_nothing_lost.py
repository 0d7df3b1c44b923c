"""Commands that meet a damaged run, an odd name or a file in the way destroy nothing."""

import io
import os
import shutil
import sys
from pathlib import Path

import filelock
import pytest
from environments import report_rows, score, wages, write
from few_shot_toys import write_folder
from helpers import command, tiny, train_tiny
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from test_resume import curves
from toys import Guess

import metarl
from metarl.agents.memory import Rl2
from metarl.commands import cli
from metarl.run.history import read_history
from metarl.run.run_dir import RunDir


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("validations", [0, 2])
def test_resume_without_the_latest_checkpoint_changes_nothing(validations):
    run = train_tiny("maml-pg", "bandit", validations=validations)
    (run / "latest.safetensors").unlink()
    before = contents(run)
    assert "latest.safetensors" in command("resume", run, "--steps", 5000)[2]
    assert contents(run) == before


@pytest.mark.parametrize("lost", ["metrics.jsonl", "events.*"])
def test_either_record_of_the_metrics_restores_the_other(lost):
    run = train_tiny("rl2", "bandit")
    shutil.copytree(run, "whole")
    next(run.glob(lost)).unlink()
    for path in (run, "whole"):
        metarl.resume(path, steps=2000)
    assert curves(run) == curves("whole")
    assert len(read_history(run)) == len(read_history(Path("whole")))


def test_a_running_tensorboard_follows_a_resume_from_an_earlier_checkpoint():
    run = train_tiny("rl2", "bandit", steps=400)
    shutil.copy(run / "latest.safetensors", "earlier")
    metarl.resume(run, steps=800)
    reader = EventAccumulator(str(run), size_guidance={"tensors": 0}).Reload()
    shutil.copy("earlier", run / "latest.safetensors")  # as `kill -9` would leave it
    metarl.resume(run, steps=1200)
    steps = [point.step for point in reader.Reload().Tensors("train/return_after")]
    assert steps == [row["steps"] for row in read_history(run)] and steps[-1] == 1200


def test_fewer_minutes_than_were_spent_are_refused_and_so_is_no_budget():
    run = train_tiny("rl2", "bandit")
    config = (run / "config.toml").read_text()
    assert "already taken" in command("resume", run, "--minutes", 1e-6)[2]
    assert (run / "config.toml").read_text() == config
    (run / "config.toml").write_text(config.replace("steps = 1000\n", "", 1))
    assert "no budget" in command("resume", run)[2]


def test_names_that_are_not_utf_8_survive_every_command(monkeypatch):
    odd = os.fsdecode(b"caf\xe9")
    monkeypatch.setattr(sys, "argv", ["train.py", odd])

    class Odd(Guess):
        def group(self, task):
            return odd + super().group(task)

        def extra(self, time, tasks, step):
            return {"success": step["reward"] > 0}

    run = train_tiny("rl2", Odd(discrete=True), odd, steps=100)
    assert odd + "left" in score(run, Odd(discrete=True))["classes"]
    metarl.resume(run, steps=200, tasks=Odd(discrete=True))
    metarl.video(run, "video.gif", tasks=Odd(discrete=True))

    images = write_folder(odd + " data")
    Path(images["data"], "class 3").rename(Path(images["data"], odd))
    options = {"task_options": images, "agent_options": {"hidden": [2]}, "validation_tasks": 2}
    few_shot = metarl.train("protonet", "images", steps=8, out="few-shot", **options)
    score(run, Odd(discrete=True))
    assert command("eval", few_shot, "--tasks", 2)[0] == 0
    assert len(report_rows(run, few_shot)) == 2


def test_a_report_replaces_its_own_table_and_no_other():
    run = metarl.train("random", "bandit")
    Path("scores.csv").write_text("a year of measurements\n")
    status, _, errors = command("report", run, "--out", "scores.html")
    assert status == 2 and "scores.csv" in errors and not Path("scores.html").exists()
    assert Path("scores.csv").read_text() == "a year of measurements\n"
    assert report_rows(run) == report_rows(run)


@pytest.mark.parametrize(("fails_at", "kept"), [(0, False), (1, False), (2, True)])
def test_a_run_that_failed_before_its_first_update_can_be_tried_again(fails_at, kept):
    calls = iter(range(100))

    class Fragile(Rl2):
        def collect(self, sampler):
            1 / (next(calls) - fails_at)
            return super().collect(sampler)

    with pytest.raises(ZeroDivisionError):
        train_tiny(Fragile, "bandit", agent_options=tiny("rl2"))
    assert command("train", "rl2", "bandit", "--steps", 1, "--out", "run")[0] == 2 * kept


def test_a_lock_that_outlived_its_process_names_the_way_out(monkeypatch):
    run = train_tiny("rl2", "bandit")
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    (run / ".lock").unlink(missing_ok=True)
    with filelock.SoftFileLock(run / ".lock"):
        assert f"delete {run / '.lock'}" in command("resume", run)[2]


@pytest.mark.parametrize(("folder", "name"), [(".", "run.planted"), ("run", "planted")])
@pytest.mark.parametrize("replaced", ['"rl2"', '"bandit"'])
def test_a_run_cannot_bring_its_own_code(folder, name, replaced, monkeypatch):
    run = train_tiny("rl2", "bandit", steps=1).resolve()
    write(run / "planted.py", f"open({str(run / 'ran')!r}, 'w')")
    config = run / "config.toml"
    config.write_text(config.read_text().replace(replaced, f'"{name}:Thing"'))
    monkeypatch.chdir(folder)
    for use in (metarl.load, metarl.evaluate, metarl.resume, metarl.video, metarl.report):
        with pytest.raises(metarl.UsageError, match="run's own folder"):
            use(run)
    assert not (run / "ran").exists()


def test_replacing_a_checkpoint_waits_for_a_reader_as_on_windows(monkeypatch):
    run, replace, refusals = RunDir.open(train_tiny("rl2", "bandit", steps=1)), Path.replace, [1, 1]

    def busy(source, target):
        if refusals and refusals.pop():
            raise PermissionError
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", busy)
    run.save("best", run.load("latest"))
    assert not refusals


def test_a_path_that_is_too_long_and_a_narrow_terminal_get_no_traceback(monkeypatch):
    run = train_tiny("random", wages(), seed=7)
    for words in (["train", "random", "bandit", "--out"], ["eval"], ["report"]):
        assert command(*words, "x" * 300)[0] == 2
    assert command("report", run, "--out", "x" * 300 + ".html")[0] == 2
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert cli.main(["train", "maml-trpo", "bandit", "--help"]) == 0


def test_eval_tells_the_run_s_seed_from_the_others():
    run = metarl.train("random", "bandit", seed=7)
    assert "random (run seed 7) on bandit (tasks.seed 0" in command("eval", run, "--seed", 3)[1]
