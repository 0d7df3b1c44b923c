"""Workers change nothing but the time, and nothing keeps a run or a worker alive for ever."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from environments import Wage, run_script, score, wages, write
from helpers import command, same, started, tensors, train_tiny, wait_until

import metarl
from metarl.sampling import watchdog

LIBRARY = """
    import dataclasses, gymnasium
    from environments import Wage

    @dataclasses.dataclass
    class Settings:
        tip: float = 0.0

    BONUS, SETTINGS = 0.0, Settings()

    class Job(Wage):
        overtime = 0.0

        def step(self, action, settings=SETTINGS):
            observation, reward, *rest = super().step(action)
            return observation, reward + BONUS + settings.tip + self.overtime + 0.5, *rest

    gymnasium.register("Imported-v0", "shop.jobs:Job", max_episode_steps=1)
"""


def test_a_worker_has_the_script_s_ids_settings_and_code():
    write("shop/jobs.py", LIBRARY)
    output = run_script("""
        import pathlib, sys, gymnasium, metarl
        from environments import Wage
        import shop.jobs

        class Double(Wage):
            def __init__(self):
                super().__init__(wage=PAY)

        PAY = 2.0
        sys.path.append(pathlib.Path("a path object"))
        gymnasium.register("ByName-v0", "__main__:Double", max_episode_steps=1)
        gymnasium.register("CartPole-v1", Double, max_episode_steps=1)
        gymnasium.spec("Imported-v0").kwargs["wage"] = 10.0
        shop.jobs.BONUS, shop.jobs.SETTINGS.tip, shop.jobs.Job.overtime = 100.0, 1e3, 1e4
        file = pathlib.Path("shop/jobs.py")
        file.write_text(file.read_text().replace("0.5", "0.25"))

        class All(metarl.GymTasks):
            def draw_batch(self, count, split, rng):
                return [{"id": IDS[index % 3]} for index in range(count)]

        IDS = ["ByName-v0", "CartPole-v1", "Imported-v0"]
        tasks = All(lambda rng: {}, lambda task: gymnasium.make(task["id"]))
        run = metarl.train("random", tasks, workers=0)
        for workers in (0, 2):
            scores = metarl.evaluate(run, tasks=tasks, count=3, per_task=True, workers=workers)
            print(*sum(scores["per_task"]["return"], []), scores["own_tasks"])
        PAY = 3.0  # the classes still see the script's own variables
        print(Double().wage)
    """)
    assert output == ["2.0", "2.0", "11110.5", "True"] * 2 + ["3.0"]


def test_a_module_that_trains_as_it_is_imported_trains_once():
    write(
        "experiment.py",
        """
        import metarl
        from environments import Wage

        class Mine(Wage):
            pass

        print("imported")
        tasks = metarl.GymTasks(lambda rng: {"k": rng.random()}, lambda task: Mine(), 2)
        metarl.train("random", tasks, workers=1)
        """,
    )
    assert run_script("import experiment") == ["imported"]
    assert len(list(Path("runs").iterdir())) == 1


def test_check_uses_a_real_worker():
    here = os.getpid()
    tasks = wages(spoil=lambda time, step: {"reward": step["reward"] + (os.getpid() == here)})
    (problem,) = metarl.check(tasks)
    assert "a worker gave other episodes" in problem


def test_an_environment_on_the_global_generators_repeats_and_leaves_them_alone():
    def noisy(time, step):
        return {"reward": np.random.random() + random.random() + torch.rand(()).item()}

    runs = []
    for workers in (0, 2):
        np.random.seed(workers), random.seed(workers), torch.manual_seed(workers)
        tasks = metarl.GymTasks(lambda _: {"k": np.random.random()}, lambda _: Wage(spoil=noisy), 3)
        runs.append(train_tiny("rl2", tasks, str(workers), steps=100, workers=workers))
        assert np.random.random() == np.random.RandomState(workers).random()
        assert random.random() == random.Random(workers).random()
    assert same(*map(tensors, runs))
    assert score(runs[0], tasks)["own_tasks"]


def test_a_helper_that_outlives_its_worker_does_not_hang_the_run():
    def die_once(time, step):
        try:
            Path("die").unlink()
        except FileNotFoundError:
            return {}
        if not (helper := os.fork()):
            signal.pause()
        Path("helper").write_text(str(helper))
        return os.kill(os.getpid(), signal.SIGKILL)

    Path("die").touch()
    train_tiny("rl2", wages(spoil=die_once), steps=50, workers=1)
    wait_until(lambda: not alive(int(Path("helper").read_text())))


def alive(process_id):
    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stick(*_):
    time.sleep(600)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_step_that_never_returns_is_mentioned_and_ends_with_the_minutes(
    workers, monkeypatch, caplog
):
    monkeypatch.setattr(watchdog, "PATIENCE", 0.3)
    with pytest.raises(metarl.RunError, match="stuck"):
        train_tiny("rl2", wages(spoil=stick), steps=None, minutes=0.05, workers=workers)
    assert "No environment has finished a step" in caplog.text


def test_a_slow_batch_that_keeps_stepping_may_outlast_the_minutes(monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE", 0.6)
    slow = wages(spoil=lambda *_: time.sleep(0.04) or {})
    train_tiny("rl2", slow, steps=None, minutes=0.001, validations=0, workers=0)


STUCK_IN_C = """
    import ctypes, os, pathlib
    from environments import wages

    def stick(time, step):
        pathlib.Path(f"stuck-{os.getpid()}").touch()
        mutex, libc = ctypes.create_string_buffer(64), ctypes.PyDLL(None)  # which keeps the GIL
        libc.pthread_mutex_lock(mutex), libc.pthread_mutex_lock(mutex)

    tasks = wages(spoil=stick)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize(("workers", "stop"), [(0, signal.SIGINT), (1, signal.SIGKILL)])
def test_a_simulator_stuck_in_c_yields_to_a_second_ctrl_c_or_its_parent_s_death(workers, stop):
    write("stuck.py", STUCK_IN_C)
    with started("train", "rl2", "stuck:tasks", "--workers", workers) as child:
        wait_until(lambda: list(Path().glob("stuck-*")))
        for _ in range(2):
            time.sleep(0.3)
            child.send_signal(stop)
        assert child.wait(30) == -stop
    (stuck,) = Path().glob("stuck-*")
    wait_until(lambda: not alive(int(stuck.name[6:])), seconds=30)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_environment_s_exit_is_a_failure(workers):
    with pytest.raises(metarl.RunError, match=r"(?s)SystemExit.*in the task"):
        train_tiny("rl2", wages(spoil=lambda *_: sys.exit(0)), workers=workers)


def test_a_module_s_exit_or_error_is_a_failure_with_its_place():
    write("leaves.py", "import sys\nsys.exit(0)")
    write("lacks.py", "\n\nimport no_such_library")
    for module, place in (("leaves", "leaves.py:2"), ("lacks", "lacks.py:3")):
        status, _, errors = command("train", "rl2", f"{module}:tasks")
        assert status == 2 and place in errors
