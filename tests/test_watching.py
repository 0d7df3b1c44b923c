"""Own metrics, callbacks, piped progress and TensorBoard."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from environments import Wage, report_rows, score
from helpers import command, same, tensors, train_tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from toys import Guess

import metarl
from metarl.run.history import read_history


def clocked(metrics):
    """`info` has the time, but for the second step."""

    def spoil(time, step):
        return {"info": {} if time == 2 else {"time": time, "<b>pay</b>": step["reward"]}}

    return metarl.GymTasks(
        lambda rng: {"wage": rng.random()},
        lambda task: Wage(task["wage"], spoil),
        4,
        metrics=metrics,
    )


@pytest.mark.parametrize(
    ("how", "value"), [("last", 4), ("sum", 8), ("mean", 8 / 3), ("min", 1), ("max", 4)]
)
def test_a_named_number_is_reduced_logged_and_scored(how, value):
    tasks = clocked({"time": how})
    run = train_tiny("rl2", tasks, steps=100)
    last, result = read_history(run)[-1], score(run, tasks, per_task=True)
    found = [last["train/time_after"], last["validation/time_before"], result["time"]]
    found += [result["curve"][0]["time"], result["random"]["time"], *result["per_task"]["time"][0]]
    assert found == pytest.approx([value] * 8)


def test_a_metric_has_an_interval_and_a_column_and_its_name_stays_text():
    name = "<b>pay</b>"
    result = score(train_tiny("rl2", clocked([name]), steps=100), clocked([name]))
    assert 4 * np.array(result[f"{name}_ci"]) == pytest.approx(result["return_ci"])
    assert float(report_rows("run")[0][name]) == pytest.approx(result["return"] / 4)
    page = Path("report.html").read_text()
    assert "&lt;b&gt;pay" in page and name not in page


class Counting(Guess):
    metrics = ("active",)

    def make_env(self, tasks, rng):
        env = super().make_env(tasks, rng)
        step = env.step
        env.step = lambda action, active: step(action, active)._replace(
            metrics={"active": 3 * active}
        )
        return env


def test_a_batched_environment_s_metric_is_printed():
    train_tiny("maml-trpo", "test_watching:Counting", steps=100)
    assert re.search(r"active\n.* 3  \[3, 3\]", command("eval", "run", "--tasks", 5)[1])


def test_a_metric_that_never_comes_is_mentioned_and_a_taken_name_is_refused(caplog):
    assert score(train_tiny("random", clocked(["tmie"])), clocked(["tmie"]))["tmie"] is None
    assert caplog.text.count("'tmie'") == 1
    with pytest.raises(metarl.UsageError, match="cannot be named 'return'"):
        clocked(["return"])


def test_callbacks_see_each_logged_point_and_change_nothing():
    seen = []

    def watch(steps, metrics):
        seen.append({"steps": steps} | metrics)
        metrics.clear()
        return "a logger's own result"

    run = train_tiny("rl2", "bandit", callbacks=[watch])
    assert seen == [{k: v for k, v in r.items() if k != "wall_time"} for r in read_history(run)]
    assert len(seen) > 5 and same(tensors(run), tensors(train_tiny("rl2", "bandit", "plain")))


def test_a_run_that_a_callback_stops_or_breaks_resumes_exactly():
    def breaks(steps, metrics):
        if steps > 700:
            raise KeyError("mine")

    run = train_tiny("rl2", "bandit", callbacks=[lambda steps, _: np.int64(steps) > 300])
    assert read_history(run)[-1]["steps"] == 360
    with pytest.raises(KeyError, match="mine"):
        metarl.resume(run, callbacks=[breaks])
    assert same(tensors(metarl.resume(run)), tensors(train_tiny("rl2", "bandit", "whole")))


@pytest.mark.parametrize("callbacks", [[3], [lambda metrics: None], "wandb"])
def test_a_faulty_callback_is_refused_before_any_directory(callbacks):
    with pytest.raises(metarl.UsageError, match=r"function of \(steps, metrics\)"):
        train_tiny("rl2", "bandit", callbacks=callbacks)
    assert not Path("run").exists()


def test_the_weights_and_biases_example_logs_every_point_offline(monkeypatch, tmp_path):
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    from examples import weights_and_biases

    run = weights_and_biases.main(steps=40_000)
    logged = next(tmp_path.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert len(read_history(run)) > 2
    for row in read_history(run):
        assert json.dumps(row["train/return_after"]).encode() in logged


def test_piped_training_prints_plain_lines(monkeypatch):
    words = ["train", "rl2", "bandit", "--steps", 30_000, "--validations", 0]
    assert len(command(*words)[2].splitlines()) == 1
    monkeypatch.setattr("metarl.training.progress.FIRST_LINE_SECONDS", 0)
    first, last = command(*words)[2].splitlines()
    assert re.fullmatch(r" 17%  5,120 steps  return [\d.]+  [\d,]+ steps/s  [\d:]+ left", first)
    assert last.startswith("100%  30,720 steps")


def test_tensorboard_opens_on_returns_and_has_the_settings():
    run = train_tiny("rl2", "bandit", steps=300, agent_options={"lr": 0.25})
    (run / "metrics.jsonl").unlink()  # so that it is rebuilt from the events
    metarl.resume(run, steps=600)
    events = EventAccumulator(str(run)).Reload()
    first = min(events.Tags()["scalars"])
    returns = [row["train/return_after"] for row in read_history(run)]
    assert first == "0_return/train" and first not in read_history(run)[0]
    assert [event.value for event in events.Scalars(first)] == pytest.approx(returns)
    (content,) = events.PluginTagToContent("hparams").values()
    settings = HParamsPluginData.FromString(content).session_start_info.hparams
    assert settings["agent.lr"].number_value == 0.25
    assert settings["tasks.name"].string_value == "bandit"
