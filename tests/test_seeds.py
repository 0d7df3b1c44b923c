"""Several seeds side by side are the same runs as each by itself."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from environments import wages
from helpers import command, flags, same, started, tensors, tiny, train_tiny, wait_until
from hypothesis import given
from hypothesis import strategies as st
from toys import Guess

import metarl
from metarl.agents.memory import Rl2
from metarl.run.history import read_history
from metarl.run.run_dir import RunDir
from metarl.run.seed_folder import parse_seeds


@given(st.lists(st.integers(0, 50), min_size=1, unique=True), st.sampled_from([",", ", "]))
def test_seeds_are_read_as_typed(seeds, comma):
    assert parse_seeds(comma.join(map(str, seeds))) == parse_seeds(np.array(seeds)) == seeds
    assert parse_seeds(f"{seeds[0]}-{seeds[0] + 2},99") == [*range(seeds[0], seeds[0] + 3), 99]


@pytest.mark.parametrize("seeds", ["", "4-0", "0,0", "a", "-1", "0-999999999", 5, [0.5], []])
def test_seeds_that_make_no_sense_are_refused(seeds):
    with pytest.raises(metarl.UsageError, match="seeds cannot"):
        metarl.train("rl2", "bandit", seeds=seeds)
    assert not list(Path().iterdir())


def test_each_seed_equals_that_seed_alone_and_eval_takes_the_folder():
    tasks, seen = wages(), set()
    folder = train_tiny(
        "rl2", tasks, "all", seeds="0-1,7", callbacks=[lambda _, metrics: seen.add(metrics["seed"])]
    )
    assert seen == {0, 1, 7}
    for seed in seen:
        run = folder / f"seed{seed}"
        alone = metarl.train(tasks=tasks, config=run / "config.toml", out=f"alone{seed}")
        assert same(tensors(run), tensors(alone))
        assert same(tensors(run, "best"), tensors(alone, "best"))
    assert not same(tensors(folder / "seed0"), tensors(folder / "seed1"))

    result = metarl.evaluate(folder, tasks=tasks, count=20, workers=0)
    each = [metarl.evaluate(f"alone{s}", tasks=tasks, count=20, workers=0) for s in (0, 1, 7)]
    scores = [run["return"] for run in each]
    assert [run["return"] for run in result["runs"]] == scores and result["seeds"] == [0, 1, 7]
    assert result["return"] == pytest.approx(np.mean(scores))
    over_seeds = 4.3026 * np.std(scores, ddof=1) / 3**0.5
    assert result["return_ci"][1] - result["return"] >= over_seeds


class FailsOnOneSeed(Rl2):
    def train_step(self, sampler, progress):
        if progress > 0.3 and sampler.rng.bit_generator.seed_seq.entropy == 1:
            raise ArithmeticError("bad luck")
        return super().train_step(sampler, progress)


def test_one_failure_spares_the_other_seeds():
    with pytest.raises(metarl.RunError, match=r"(?s)1 of the 3 seeds.*Seed 1.*bad luck"):
        train_tiny(FailsOnOneSeed, Guess(), "all", 2000, tiny("rl2"), seeds=range(3))
    steps = [RunDir(f"all/seed{seed}").load("latest").position.steps for seed in range(3)]
    assert 0 < steps[1] < 2000 <= min(steps[0], steps[2])


@pytest.mark.exhaustive
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_folder_resumes_every_seed_even_those_that_had_not_begun(stop):
    words = ["train", "rl2", "toys:Guess", "--steps", 4000, *flags(tiny("rl2"))]
    with started(*words, "--seeds", "0-2", "--out", "all") as child:
        wait_until(
            lambda: (
                Path("all/seed0/config.toml").exists() and len(read_history(Path("all/seed0"))) > 5
            )
        )
        child.send_signal(stop)
        child.wait(30)
    assert RunDir("all/seed0").load("latest").position.steps < 4000
    assert command("resume", "all")[0] == 0
    for seed in (0, 2):
        assert command(*words, "--seed", seed, "--out", f"alone{seed}")[0] == 0
        assert same(tensors(f"all/seed{seed}"), tensors(f"alone{seed}"))
    status, output, _ = command("eval", "all", "--tasks", 4)
    assert status == 0 and "seed 2 (" in output and "mean" in output
    assert json.loads(command("eval", "all", "--tasks", 4, "--json")[1])["seeds"] == [0, 1, 2]


def test_seeds_of_different_settings_are_not_pooled():
    train_tiny("rl2", "toys:Guess", "all/seed0")
    train_tiny("rl2", "toys:Guess", "all/seed1", seed=1, agent_options={"lr": 0.5})
    with pytest.raises(metarl.UsageError, match="seeds 0 and 1 differ in lr"):
        metarl.evaluate("all")
    with pytest.raises(metarl.UsageError, match="already holds a run"):
        train_tiny("rl2", "toys:Guess", "all", seeds="1-2")
