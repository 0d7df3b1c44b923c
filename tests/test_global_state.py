"""The caller's global state is neither used nor changed."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from environments import run_script
from helpers import command, same, tensors, train_tiny

import metarl
from metarl.core import hardware


def with_dropout(out, seed):
    options = {"network": "few_shot_toys:Awkward", "tasks_per_batch": 2}
    settings = {"steps": 30, "validations": 0, "device": "cpu", "agent_options": options}
    return tensors(metarl.train("reptile", "sinusoid", out=out, seed=seed, **settings))


def test_runs_in_threads_equal_runs_alone():
    alone = [with_dropout(f"alone{seed}", seed) for seed in (0, 1)]
    with ThreadPoolExecutor(2) as threads:
        together = list(threads.map(with_dropout, ["first", "second"], [0, 1]))
    assert all(map(same, alone, together)) and not same(*alone)


def test_the_caller_s_pytorch_settings_change_no_bit_and_are_put_back():
    plain = tensors(train_tiny("rl2", "navigation", "plain"))
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            assert same(tensors(train_tiny("rl2", "navigation")), plain)
        assert metarl.load("run").act([0.0, 0.0]).shape == (2,)
        assert torch.get_default_dtype() == torch.float64
        assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"
    finally:
        torch.set_default_dtype(torch.float32)
        torch.backends.mkldnn.matmul.fp32_precision = "none"


def test_mujoco_s_warnings_stay_on_for_the_caller():
    assert run_script("""
        import metarl, mujoco
        metarl.train("rl2", "cheetah-dir", steps=1, workers=0, task_options={"horizon": 2})
        print(mujoco.get_mju_user_warning())
    """) == ["None"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs there to be no GPU")
def test_a_gpu_without_kernels_is_passed_over(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert hardware.pick_device("auto").type == "cpu"
    with pytest.raises(metarl.UsageError, match="no kernel image"):
        hardware.pick_device("cuda")


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("train rl2 bandit --tasks.arms 10000", "lower"),
        ("train rl2 bandit --agent.memory 8192", "agent.memory"),
        ("train multitask bandit --agent.hidden " + ",".join(["8192"] * 99), "agent.hidden"),
        ("train maml sinusoid --tasks.shots 1e9", "tasks.shots"),
        ("train rl2 bandit --agent.clip 1e300", "agent.clip"),
        ("train rl2 bandit --workers 1024 --jobs 1024", "lower workers"),
        ("train rl2 tabular-mdp --validation-tasks 1e6", "validation_tasks"),
        ("eval run --tasks 1e6", "lower tasks"),
        ("eval run --stages 1e6", "stages"),
        ("eval run --stages 1e4 --tasks 1e4", "stages"),
    ],
    ids=lambda words: words[:45],
)
def test_what_would_not_fit_in_memory_is_refused(words, named, monkeypatch, tmp_path):
    monkeypatch.setattr("metarl.core.limits.machine_memory", lambda: 16e9)
    metarl.train("random", "tabular-mdp", out="run")
    status, _, errors = command(*words.split())
    assert status == 2 and named in errors and not (tmp_path / "runs").exists()
