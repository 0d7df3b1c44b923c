import copy

import pytest
import torch
from few_shot_toys import write_folder
from helpers import TRAINABLE, command, make, same, tensors, train_tiny
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from toys import Guess

import metarl
from metarl.core.isolation import isolated
from metarl.core.learner import optimisers_of
from metarl.run import registry
from metarl.run.config import resolve
from metarl.run.run_dir import RunDir
from metarl.sampling.sampler import Pending

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
OPTIONS = {
    "maml-trpo": {"fisher_samples": 5, "learn_inner_lr": True, "backtracks": 1},
    "promp": {"inner_steps": 2},
    "rl2": {"critic_sees_task": True, "task_prediction": 1.0, "chunk_steps": 3, "overlap": True},
    "rl2-a2c": {"cell": "gru", "encoder": [4]},
    "rl2-sac": {"sees_task": True, "pessimism": 1.0, "reuse": 1},
    "pearl": {"reuse": 1},
    "varibad": {"state_weight": 1.0, "surprise_bonus": 1.0},
    "multitask": {"private_heads": True},
}


def replaying(agent, sampler):
    """A copy of the agent after one step, and a sampler that then gives the same episodes again."""
    run, collected, stepped = sampler.finish, [], copy.deepcopy(agent)

    def record(*arguments):
        collected.append((run(*arguments), sampler.rng.bit_generator.state))
        return collected[-1][0]

    def again(*arguments):
        episodes, sampler.rng.bit_generator.state = collected.pop(0)
        return episodes

    sampler.finish = record
    sampler.seed(1)
    stepped.train_step(sampler, 0.5)
    sampler.finish = again
    sampler._start = lambda tasks, *_: Pending(tasks, None, 1, 1, sampler.horizon, 0)
    sampler.seed(1)
    return stepped


class StrictDevices(TorchDispatchMode):
    """Makes the meta device as strict as a GPU, and counts what would cross the bus."""

    def __init__(self):
        super().__init__()
        self.uploads, self.waits = 0, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, aten = kwargs or {}, torch.ops.aten
        inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if (
            function is aten._to_copy.default
            and kwargs.get("device", args[0].device) != args[0].device
        ):
            if args[0].is_meta:
                self.waits += 1
                return torch.zeros(args[0].shape, dtype=args[0].dtype)
            self.uploads += 1
        elif function is aten._local_scalar_dense.default and args[0].is_meta:
            self.waits += 1
            return 0
        elif len({x.device for x in inputs if x.dim()}) > 1:
            raise RuntimeError(f"{function} mixes devices")
        return function(*args, **kwargs)


def on_meta(agent):
    old = list(agent.parameters())
    new = dict(zip(old, agent.to("meta").parameters(), strict=True))
    for optimiser in optimisers_of(agent).values():
        (group,) = optimiser.param_groups
        group.update(params=[new[p] for p in group["params"]], fused=False)  # none for meta
    return agent


@pytest.mark.parametrize("name", TRAINABLE)
@pytest.mark.parametrize("discrete", [False, True])
def test_no_tensor_is_misplaced_and_no_wait_is_needless(name, discrete):
    agent, sampler = make(name, Guess(discrete, ends_early=True), **OPTIONS.get(name, {}))
    replaying(agent, sampler)
    on_meta(agent)
    with StrictDevices() as bus:
        agent.train_step(sampler, 0.5)
    # One upload for each batch of episodes; small ones for indices and statistics.
    uploads = {"maml-trpo": 5, "promp": 4, "rl2": 2, "rl2-a2c": 1, "rl2-sac": 4, "pearl": 5}
    assert bus.uploads == uploads.get(name, 3)
    assert bus.waits == (name == "maml-trpo")  # the line search has to look


def test_maml_s_learned_critic_misplaces_no_tensor():
    agent, sampler = make("maml-trpo", Guess(ends_early=True), learned_critic=True)
    replaying(agent, sampler)
    on_meta(agent)
    with StrictDevices():
        assert agent.train_step(sampler, 0.5)["explained_variance"].is_meta


def few_shot(name):
    layer = {"agent": {"name": name, "hidden": [4], "shift": 1}}
    setup = resolve([layer | {"tasks": {"name": "images", **write_folder("data")}}])
    return setup.agent, setup.tasks.examples(setup.tasks.sample(2))


@pytest.mark.parametrize("name", registry.FEW_SHOT_AGENTS)
def test_few_shot_learners_misplace_no_tensor(name):
    learner, examples = few_shot(name)
    on_meta(learner)
    with StrictDevices() as bus:
        learner.train_step(examples.to(learner.device), 0.5)
        assert learner.predict(examples.to(learner.device), learner.stages).is_meta
    assert bus.waits == 0


@needs_cuda
@pytest.mark.parametrize("name", registry.FEW_SHOT_AGENTS)
def test_few_shot_learners_predict_on_cuda_as_on_the_cpu(name):
    learner, examples = few_shot(name)
    learner.train_step(examples, 0.5)
    expected = learner.predict(examples, learner.stages)
    learner.cuda()
    with isolated(0):
        found = learner.predict(examples.to(learner.device), learner.stages)
    assert_close(found.cpu(), expected, atol=1e-4, rtol=1e-3)


def test_the_strict_meta_device_catches_a_misplaced_tensor():
    with StrictDevices(), pytest.raises(RuntimeError, match="mixes devices"):
        torch.zeros(2, 2, device="meta") @ torch.zeros(2, 2)


@needs_cuda
@pytest.mark.parametrize("name", TRAINABLE)
@pytest.mark.parametrize("discrete", [False, True])
def test_cuda_gives_the_cpu_s_gradients_and_update(name, discrete):
    options = OPTIONS.get(name, {}) | (
        {"backtracks": 10, "cg_iterations": 3} if name == "maml-trpo" else {}
    )
    agent, sampler = make(name, Guess(discrete, ends_early=True), **options)
    start, on_cpu = copy.deepcopy(agent.state_dict()), replaying(agent, sampler)
    agent.cuda()
    with isolated(0):
        agent.train_step(sampler, 0.5)
    close = {"check_device": False, "atol": 1e-4, "rtol": 1e-3}
    if name != "maml-trpo":  # which clears its gradients
        assert_close(
            [p.grad for p in agent.parameters()], [p.grad for p in on_cpu.parameters()], **close
        )
    assert_close(agent.state_dict(), on_cpu.state_dict(), **close)
    with pytest.raises(AssertionError):
        assert_close(
            dict(agent.named_parameters()),
            {k: start[k] for k, _ in agent.named_parameters()},
            **close,
        )


@needs_cuda
@pytest.mark.parametrize("name", [*TRAINABLE, "examples.reptile:Reptile"])
def test_checkpoints_move_between_cpu_and_gpu(name):
    torch.cuda.reset_peak_memory_stats()
    idle = torch.cuda.max_memory_allocated()
    run = train_tiny(
        name, "toys:Guess", steps=500, device="auto", jobs=2, workers=2 * (name == "rl2")
    )
    assert torch.cuda.max_memory_allocated() > idle
    scores = [
        metarl.evaluate(run, tasks=20, device=d, workers=0)["return"] for d in ("cpu", "cuda")
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-2)
    for device in ("cpu", "cuda"):
        before, steps = tensors(run), RunDir.open(run).load("latest").position.steps
        metarl.resume(run, steps=2 * steps, device=device, workers=0)
        assert not same(tensors(run), before)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs there to be no GPU")
def test_cuda_is_refused_where_there_is_none(tmp_path):
    status, _, errors = command("train", "rl2", "bandit", "--device", "cuda")
    assert status == 2 and "no GPU" in errors
    assert not list(tmp_path.iterdir())
