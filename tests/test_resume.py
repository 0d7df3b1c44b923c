import errno
import os
import signal
from pathlib import Path

import pytest
from helpers import TRAINABLE, command, flags, same, started, tensors, tiny, train_tiny, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import metarl
from metarl.rl.experiment import RlExperiment
from metarl.run.history import read_history
from metarl.run.run_dir import RunDir
from metarl.training import loop


def curves(run):
    events = EventAccumulator(str(run), purge_orphaned_data=False).Reload()
    tags = [tag for tag in events.Tags()["scalars"] if not tag.startswith("time/")]
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in tags}


def assert_same_run(resumed, whole):
    assert same(tensors(resumed), tensors(whole))
    assert same(tensors(resumed, "best"), tensors(whole, "best"))
    assert curves(resumed) == curves(whole)


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        *((name, {}) for name in TRAINABLE),
        ("promp", {"learned_critic": True}),
        *(("rl2", {"overlap": overlap}) for overlap in (False, True)),
    ],
)
def test_an_interrupted_run_resumes_bit_for_bit(agent, options, monkeypatch):
    monkeypatch.setattr(loop, "LOG_POINTS", 3)  # so that the interruption splits a logged mean
    whole = train_tiny(agent, "toys:Guess", "whole", 900, options, first_horizon=2)
    train_step = RlExperiment.train_step

    def interrupted(self, iteration, progress):
        result = train_step(self, iteration, progress)
        if progress > 0.7:
            raise KeyboardInterrupt  # with the weights already changed
        return result

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RlExperiment, "train_step", interrupted)
        train_tiny(agent, "toys:Guess", "cut", 900, options, first_horizon=2)
    assert not same(tensors("cut"), tensors(whole))
    assert_same_run(metarl.resume("cut", device="cpu"), whole)


class PowerCut(BaseException):
    pass


def test_death_during_any_write_loses_nothing(monkeypatch):
    """From the nth write on, none completes: the state that `kill -9` would leave."""
    whole = train_tiny("rl2", "toys:Guess", "whole", steps=300)
    replace = Path.replace
    for allowed in range(100):
        writes = iter(range(allowed))

        def dying(partial, target, writes=writes):
            if next(writes, None) is None:
                partial.rename(partial.with_name(".left.partial"))
                raise PowerCut
            return replace(partial, target)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(Path, "replace", dying)
                train_tiny("rl2", "toys:Guess", f"cut{allowed}", steps=300)
            break
        except PowerCut:
            run = Path(f"cut{allowed}")
        if (run / "config.toml").exists():
            metarl.resume(run, device="cpu")
        else:
            train_tiny("rl2", "toys:Guess", run, steps=300)
        assert_same_run(run, whole)
        assert not list(run.glob(".*.partial"))
    assert allowed > 7


@pytest.mark.parametrize(
    "agent", [a if a == "rl2" else pytest.param(a, marks=pytest.mark.exhaustive) for a in TRAINABLE]
)
def test_real_signals_one_after_another(agent):
    steps = 3000 if agent in ("multitask", "oracle") else 12_000
    words = [agent, "toys:Guess", "--steps", steps, "--validation-tasks", 2, *flags(tiny(agent))]
    words += ["--device", "cpu"]
    assert command("train", *words, "--out", "whole")[0] == 0
    next_words, run = ["train", *words, "--out", "cut"], Path("cut")
    for share, stop, status in [
        (0.2, signal.SIGINT, 130),
        (0.4, signal.SIGTERM, 143),
        (0.6, signal.SIGKILL, -9),
    ]:
        with started(*next_words) as child:
            wait_until(lambda: any(row["steps"] > share * steps for row in read_history(run)))  # noqa: B023
            child.send_signal(stop)
            assert child.wait() == status
            assert "Traceback" not in child.stderr.read()
        next_words = ["resume", run, "--device", "cpu"]
    assert command(*next_words)[0] == 0
    assert_same_run(run, "whole")


def test_a_finished_run_can_be_extended_but_not_shortened():
    run = train_tiny("rl2", "bandit", steps=500)
    before, curve = tensors(run), curves(run)["train/return_after"]
    assert same(tensors(metarl.resume(run)), before)
    assert "already taken" in command("resume", run, "--steps", 300)[2]
    assert command("resume", run, "--steps", "1_500")[0] == 0
    extended = curves(run)["train/return_after"]
    assert extended[: len(curve)] == curve and extended[-1][0] >= 1500
    assert sorted({step for step, _ in extended}) == [step for step, _ in extended]
    assert RunDir.open(run).config()["steps"] == 1500


def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(monkeypatch):
    whole, fsync = train_tiny("rl2", "toys:Guess", "whole"), os.fsync

    def full(descriptor):
        if any(row["steps"] > 700 for row in read_history(Path("cut"))):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(metarl.RunError, match="No space left"):
        patch.setattr(os, "fsync", full)
        train_tiny("rl2", "toys:Guess", "cut")
    assert 0 < RunDir.open("cut").load("latest").position.steps < 700
    assert_same_run(metarl.resume("cut", device="cpu"), whole)


def test_the_best_checkpoint_is_the_one_that_validated_best():
    run = train_tiny(
        "toys:Forgets",
        "toys:Guess",
        steps=8000,
        validations=8,
        validation_tasks=50,
        agent_options=tiny("rl2", tasks_per_batch=16, lr=0.05),
    )
    validated = [row for row in read_history(run) if "validation/return_after" in row]
    best = max(reversed(validated), key=lambda row: row["validation/return_after"])
    assert validated[0]["steps"] < best["steps"] < validated[-1]["steps"]
    scores = [metarl.evaluate(run, checkpoint=which) for which in ("best", "latest")]
    assert scores[0]["train_steps"] == best["steps"]
    assert scores[0]["return"] > scores[1]["return"] + 1
