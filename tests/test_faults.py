import gc
import os
import signal
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import torch
from helpers import command, flags, make, same, started, tensors, tiny, train_tiny, wait_until
from test_user_environments import NanReward, Raises, Wanderer, wanderers
from toys import Guess, Treacherous

import metarl
from metarl.run.history import read_history
from metarl.run.run_dir import RunDir
from metarl.sampling import pools
from metarl.sampling.sampler import Sampler


def workers_of(process):
    """The forker, and then those that it forked."""
    return [child for child in process.children(recursive=True) if "metarl" in str(child.cmdline())]


def test_a_killed_worker_s_job_runs_again():
    calm = train_tiny("rl2", Treacherous(), "calm", jobs=2)
    Path("kill-once").touch()
    assert same(tensors(train_tiny("rl2", Treacherous(), jobs=2, workers=2)), tensors(calm))
    assert not Path("kill-once").exists()
    assert not workers_of(psutil.Process())


def test_a_worker_killed_while_idle_or_halfway_through_its_answer(monkeypatch):
    agent, local = make("rl2", Guess())
    tasks = local.draw_tasks(20_000)  # far more than a pipe holds

    def rewards(sampler):
        sampler.seed(0)
        return sampler.collect(tasks, agent.policy, agent.initial_state(tasks)).reward

    with closing(pools.WorkerPool(1)) as pool:
        wait_until(lambda: len(workers_of(psutil.Process())) == 2)
        workers_of(psutil.Process())[1].kill()
        load, victims = pools.pickle.load, [1]

        def kill_then_load(pipe):
            if pipe.peek(1) and victims and victims.pop():  # this is its replacement
                pool.workers[0].process.kill()
            return load(pipe)

        monkeypatch.setattr(pools.pickle, "load", kill_then_load)
        assert torch.equal(rewards(Sampler(Guess(), pool)), rewards(local))
        assert not victims


def test_a_killed_forker_s_workers_are_replaced():
    agent, _ = make("rl2", Guess())
    with closing(pools.WorkerPool(2)) as pool:
        sampler, rewards = Sampler(Guess(), pool, jobs=2), []
        for kills in (True, False):
            sampler.seed(0)
            tasks = sampler.draw_tasks(4)
            rewards.append(sampler.collect(tasks, agent.policy, agent.initial_state(tasks)).reward)
            if kills:
                forker, *forked = workers_of(psutil.Process())
                forker.kill()
    assert torch.equal(*rewards) and len(forked) == 2
    assert not workers_of(psutil.Process())


def test_a_job_that_always_kills_its_worker_ends_the_run(monkeypatch):
    monkeypatch.setattr(pools, "ATTEMPTS", 2)
    Path("kill-always").touch()
    with pytest.raises(metarl.RunError, match="died on one job"):
        train_tiny("rl2", Treacherous(), workers=1)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_environment_s_exception_ends_the_run_with_its_traceback_and_task(workers):
    with pytest.raises(metarl.RunError, match=r"(?s)return 1 / 0.*ZeroDivision.*task \{'pay': 0\."):
        train_tiny("rl2", wanderers(Raises), workers=workers)
    assert not workers_of(psutil.Process())


def test_rewards_that_are_always_nan_end_the_run():
    with pytest.raises(metarl.RunError, match="not finite"):
        train_tiny("rl2", metarl.GymTasks(lambda rng: {"pay": 1}, NanReward, 5))
    train_tiny("rl2", metarl.GymTasks(lambda rng: {"pay": 1}, Wanderer, 5), "control", steps=50)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint():
    with pytest.raises(metarl.RunError, match="loss is nan"):
        train_tiny("toys:GoesNan", "bandit", steps=2000, agent_options=tiny("rl2"))
    assert 1200 < RunDir.open("run").load("latest").position.steps < 1400
    assert all(tensor.isfinite().all() for tensor in tensors("run").values())


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_live_run_can_be_read_but_not_shared_and_leaves_no_process(stop):
    words = ["rl2", "toys:Treacherous", "--out", "run", "--jobs", 2, "--workers", 2]
    with started("train", *words, "--steps", "1e9", *flags(tiny("rl2"))) as child:
        wait_until(lambda: read_history(Path("run")))
        assert command("eval", "run", "--json", "--workers", 0)[1].startswith("{")
        assert "another process" in command("resume", "run")[2]
        assert command("train", *words)[0] == 2

        Path("stall").touch()
        wait_until(Path("stalled").exists)
        workers = workers_of(psutil.Process(child.pid))
        assert len(workers) == 3
        os.kill(child.pid, stop)
        child.wait(60)

        def alive(worker):
            try:
                return worker.status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False

        wait_until(lambda: not any(map(alive, workers)))


@pytest.mark.parametrize("name", ["maml-trpo", "promp", "rl2", "multitask"])
def test_training_keeps_no_tensor_from_earlier_iterations(name):
    agent, sampler = make(name, Guess())

    def tensors_alive_after(iterations):
        for _ in range(iterations):
            sampler.seed(0)
            agent.train_step(sampler, 0.5)
        gc.collect()
        return sum(type(value) is torch.Tensor for value in gc.get_objects())

    assert tensors_alive_after(2) == tensors_alive_after(10)
