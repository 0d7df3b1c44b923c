import copy
import csv
import dataclasses
import json
import typing
from pathlib import Path

import few_shot_toys
import numpy as np
import pytest
import torch
from few_shot_toys import write_folder
from helpers import command, same, tensors
from torch.testing import assert_close

import metarl
from metarl.agents.few_shot import mann
from metarl.core.options import option_fields
from metarl.few_shot import Examples, losses
from metarl.few_shot.experiment import FewShotExperiment
from metarl.run import registry
from metarl.run.config import resolve

LEARNERS = list(registry.FEW_SHOT_AGENTS)
METRIC = ["protonet", "matching", "relation", "siamese"]


def tiny(name, **options):
    memory = {"controller": 24, "slots": 8, "slot_size": 8, "heads": 2} if name == "mann" else {}
    return {"hidden": [8, 8], "tasks_per_batch": 4} | memory | options


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return {"name": "images", **write_folder(tmp_path_factory.mktemp("images"), range(60))}


def make(name, tasks, **options):
    """A learner in double precision with shaken weights, and a batch for it."""
    setup = resolve(
        [{"agent": {"name": name, **tiny(name, **options)}, "tasks": tasks}], use_presets=False
    )
    learner, generator = setup.agent.double(), torch.Generator().manual_seed(0)
    for parameter in learner.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    batch = vars(setup.tasks.examples(setup.tasks.sample(3)))
    return learner, Examples(
        *(x.double() if x is not None and x.is_floating_point() else x for x in batch.values())
    )


def train(name, tasks, out="run", steps=8, options=None, **settings):
    task_options = {} if isinstance(tasks, str) else dict(tasks)
    return metarl.train(
        name,
        task_options.pop("name", tasks),
        out=out,
        steps=steps,
        agent_options=tiny(name, **options or {}),
        task_options=task_options,
        **{"validations": 1, "validation_tasks": 4, "device": "cpu"} | settings,
    )


def meta_gradient_error(learner, examples):
    """Along a random direction in each parameter, against central differences."""
    parameters, errors = list(learner.parameters()), []
    gradients = torch.autograd.grad(learner.loss(examples).sum(), parameters)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        direction, values = torch.randn_like(parameter), []
        for nudge in (1e-7, -2e-7, 1e-7):
            parameter.data += nudge * direction
            values.append(learner.loss(examples).sum().item())
        errors.append(abs((values[0] - values[1]) / 2e-7 - (gradient * direction).sum().item()))
    return max(errors)


@pytest.mark.parametrize("inner_steps", [1, 2])
@pytest.mark.parametrize("network", ["built-in", "images", "few_shot_toys:normalised"])
def test_the_meta_gradient_matches_finite_differences(images, network, inner_steps):
    torch.manual_seed(0)
    options = {"inner_steps": inner_steps, "inner_lr": 0.05, "learn_inner_lr": True}
    options |= {"network": network} if ":" in network else {}
    learner, examples = make("maml", "sinusoid" if network == "built-in" else images, **options)
    assert meta_gradient_error(learner, examples) < 1e-5
    learner.config = dataclasses.replace(learner.config, first_order=True)
    assert meta_gradient_error(learner, examples) > 1e-3


def fine_tuned(learner, x, y, steps):
    """By PyTorch's own optimiser, on a copy of the plain module."""
    network = copy.deepcopy(learner.model.network)
    optimiser = torch.optim.SGD(network.parameters(), learner.config.inner_lr)
    for _ in range(steps):
        optimiser.zero_grad()
        loss = torch.nn.MSELoss() if y.is_floating_point() else torch.nn.CrossEntropyLoss()
        loss(network(x), y).backward()
        optimiser.step()
    return network


@pytest.mark.parametrize("name", ["maml", "reptile", "pretrained"])
@pytest.mark.parametrize("classify", [False, True])
def test_adaptation_is_plain_gradient_descent_on_each_task_alone(images, name, classify):
    learner, examples = make(name, images if classify else "sinusoid", inner_lr=0.02)
    before = copy.deepcopy(learner.state_dict())
    predicted = learner.predict(examples, stages=3)
    for task in range(3):
        for steps in range(3):
            network = fine_tuned(learner, examples.support_x[task], examples.support_y[task], steps)
            assert_close(predicted[task, steps], network(examples.query_x[task]))
    assert same(learner.state_dict(), before)


def test_reptile_s_gradient_points_from_the_tuned_weights_to_the_initial_ones():
    learner, examples = make("reptile", "sinusoid", inner_steps=3, inner_lr=0.01)
    learner.loss(examples[:1]).sum().backward()
    x = torch.cat([examples.support_x[0], examples.query_x[0]])
    tuned = fine_tuned(learner, x, torch.cat([examples.support_y[0], examples.query_y[0]]), 3)
    for start, end in zip(learner.parameters(), tuned.parameters(), strict=True):
        assert_close(start.grad, (start - end) / 0.01)


def sways(learner, examples):
    """Whether the first query's prediction moves when the other queries and all answers do."""
    others = torch.cat([examples.query_x[:, :1], 1 - examples.query_x[:, 1:]], dim=1)
    changed = dataclasses.replace(examples, query_x=others, query_y=examples.query_y * 0)
    first, second = (learner.predict(e, learner.stages)[:, :, 0] for e in (examples, changed))
    return not torch.allclose(first, second, atol=1e-9)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("network", ["", "few_shot_toys:normalised"])
def test_no_query_sways_another_unless_that_is_asked_for(images, name, network):
    assert not sways(*make(name, images, network=network))
    if name not in [*METRIC, "mann"]:
        assert sways(*make(name, images, network=network, transductive=True))


def test_metric_heads_match_their_formulas(images):
    support = torch.tensor([[[1.0, 0], [0, 2], [3, 0], [0, 4]]]).double()
    member = torch.tensor([[[1.0, 0, 1, 0], [0, 1, 0, 1]]]).double()
    query = torch.tensor([[[3.0, 4]]]).double()

    def logits(name, head):
        learner, _ = make(name, images)
        learner.head = head
        return learner.compare(query, support, member)[0, 0].tolist()

    assert logits("protonet", torch.nn.Identity()) == [-(1 + 16), -(9 + 1)]
    assert logits("matching", torch.nn.Identity()) == pytest.approx(
        np.log(2) + np.array([0.6, 0.8])
    )
    nearness = torch.nn.Linear(2, 1, bias=False).double()
    torch.nn.init.constant_(nearness.weight, -1)
    assert logits("siamese", nearness) == [-4, -3]


def test_mann_writes_to_the_least_used_row_or_to_the_last_one_read():
    usage, last_read = torch.tensor([[0.5, 0.1, 0.9]]), torch.tensor([[[0.0, 0, 1]]])
    memory, content = mann.Memory(torch.ones(1, 3, 1), usage, last_read), torch.full((1, 1, 1), 7.0)
    fresh, again = (
        mann.write(memory, content, torch.tensor([[gate]]), last_read, 0.5)
        for gate in (-99.0, 99.0)
    )
    assert (fresh.rows.flatten().tolist(), again.rows.flatten().tolist()) == ([1, 7, 1], [1, 0, 8])
    assert fresh.usage[0].tolist() == pytest.approx([0.25, 1.05, 1.45])


@pytest.mark.parametrize("name", LEARNERS)
def test_each_learner_classifies_new_classes_and_needs_the_support_labels(
    images, name, monkeypatch
):
    steps = {"mann": 3200, "relation": 1600}.get(name, 400)
    run = train(name, images, steps=steps, options={"lr": 0.01, "tasks_per_batch": 8})
    result = metarl.evaluate(run, tasks=60)
    assert result["accuracy"] > 0.8 and result["held_out"]
    assert result["random"]["accuracy"] == pytest.approx(1 / 3)

    tasks = type(metarl.make_tasks("images", data=images["data"], queries=2))
    examples = tasks.examples

    def mislabelled(self, drawn):
        true = examples(self, drawn)
        return dataclasses.replace(true, support_y=(true.support_y + 1) % 3)

    monkeypatch.setattr(tasks, "examples", mislabelled)
    assert metarl.evaluate(run, tasks=60)["accuracy"] < 0.2


def test_maml_fits_sinusoids_better_than_pretraining_and_the_report_draws_both():
    options = {"hidden": [40, 40], "tasks_per_batch": 25, "lr": 0.01}
    results = {}
    for name in ("maml", "pretrained"):
        train(name, "sinusoid", f"runs/{name}", 15_000, options)
        results[name] = json.loads(command("eval", f"runs/{name}", "--json", "--stages", 11)[1])
    maml, pretrained = results["maml"], results["pretrained"]
    assert [stage["gradient_steps"] for stage in maml["curve"]] == list(range(11))
    assert maml["mse"] == maml["curve"][-1]["mse"] < 0.6 * pretrained["mse"]
    assert maml["mse_ci"][0] < maml["mse"] < maml["mse_ci"][1]
    assert maml["random"]["mse"] == pytest.approx((25 + 0.5 + 0.01) / 3 / 2, rel=0.1)  # E[A²] / 2
    assert "after 10 gradient steps" in command("eval", "runs/maml")[1]

    metarl.train("random", "bandit", out="runs/bandit")
    assert command("report", "runs")[0] == 0
    rows = {
        row["agent"]: row for row in csv.DictReader(Path("report.csv").read_text().splitlines())
    }
    assert float(rows["maml"]["mse"]) == pytest.approx(maml["mse"])
    assert rows["random"]["return"] and not rows["random"]["mse"]
    assert list(Path("report-figures").glob("*-fit-mse.png"))

    x, query = np.linspace(-4, 4, 5), np.linspace(-4, 4, 20)
    predicted = metarl.load("runs/maml").predict(x, 3 * np.sin(x - 1), query)
    assert np.mean((predicted[:, 0] - 3 * np.sin(query - 1)) ** 2) < 1.5


@pytest.mark.parametrize("network", ["Awkward", "instance", "smooth"])
def test_any_module_trains_and_frozen_weights_stay(network):
    options = {"network": f"few_shot_toys:{network}"}
    short, long = (tensors(train("maml", "sinusoid", f"{n}", n, options)) for n in (1, 12))
    weights = [name for name in short if name.startswith("model/")]
    for name in weights:
        assert torch.equal(short[name], long[name]) == ("frozen" in name or "unused" in name)
    assert metarl.evaluate("12", tasks=5) == metarl.evaluate("12", tasks=5)


def test_a_run_keeps_the_frozen_weights_that_it_was_trained_with(monkeypatch):
    def score():  # a module made at import is another in each process
        network = few_shot_toys.smooth()
        network[0].requires_grad_(False)
        monkeypatch.setattr(few_shot_toys, "instance", network)
        if not Path("run").exists():
            train("maml", "sinusoid", options={"network": "few_shot_toys:instance"})
        return metarl.evaluate("run", tasks=5)["mse"]

    assert score() == score()


@pytest.mark.parametrize("name", ["maml", "protonet", "mann"])
def test_a_resumed_run_equals_a_whole_one_from_any_folder(images, name, monkeypatch):
    whole = tensors(train(name, images, "whole", 24, {"shift": 1}))
    step = FewShotExperiment.train_step

    def interrupted(self, iteration, progress):
        if iteration == 3:
            raise KeyboardInterrupt
        return step(self, iteration, progress)

    run = Path("broken").resolve()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FewShotExperiment, "train_step", interrupted)
        patch.chdir(Path(images["data"]).parent)
        train(name, images | {"data": Path(images["data"]).name}, run, 24, {"shift": 1})
    assert not same(tensors(run), whole)
    assert same(tensors(metarl.resume(run)), whole)


@pytest.mark.parametrize("name", LEARNERS)
def test_each_option_changes_the_result(images, name):
    def outcome(**options):
        options = ({"slots": 4} if name == "mann" else {}) | options  # so that memory fills up
        layer = {"agent": {"name": name, **tiny(name, **options)}, "tasks": images | {"shots": 2}}
        setup = resolve([layer], use_presets=False)
        experiment = FewShotExperiment(setup.agent, setup.tasks, setup.run)
        for iteration in range(3):
            experiment.train_step(iteration, 0.1)
        examples = setup.tasks.examples(setup.tasks.sample(1))
        return setup.agent.config, setup.agent.predict(examples, setup.agent.stages)[0, -1]

    config, expected = outcome()
    assert torch.equal(outcome()[1], expected)
    special = {"network": "few_shot_toys:normalised", "hidden": [8], "max_gradient_norm": 1e-6}
    special |= {"train_ways": 5, "slots": 3, "usage_decay": 0.0}
    types = typing.get_type_hints(type(config))
    for field in option_fields(config):
        value = getattr(config, field.name)
        if field.name not in special:
            value = not value if types[field.name] is bool else value + 1
        changed = outcome(**{field.name: special.get(field.name, value)})[1]
        assert not torch.equal(changed, expected), field.name


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train maml navigation", "maml is for few-shot supervised learning"),
        ("train rl2 sinusoid", "rl2 is for reinforcement learning"),
        ("train protonet sinusoid", "regression"),
        ("train maml sinusoid --agent.shift 2", "agent.shift"),
        ("train maml sinusoid --jobs 4", "jobs"),
        ("train maml sinusoid --first-horizon 4", "first_horizon"),
        ("train maml sinusoid --agent.network few_shot_toys:Path", "not a torch.nn.Module"),
        ("train maml sinusoid --agent.network few_shot_toys:normalised", "has 3 outputs"),
        ("train maml sinusoid --agent.network few_shot_toys:smooth --agent.transductive", "batch"),
        ("eval run --stages 2", "no gradient steps"),
        ("video run", "no episodes"),
    ],
)
def test_what_makes_no_sense_is_refused_in_a_line(words, cause):
    train("mann", "sinusoid")
    status, _, errors = command(*words.split())
    assert status == 2 and cause in errors and errors.count("\n") == 1
    assert not Path("runs").exists()


def test_losses_are_pytorch_s():
    logits, labels = torch.randn(2, 5, 3), torch.randint(3, (2, 5))
    expected = torch.nn.functional.cross_entropy(logits.mT, labels, reduction="none")
    assert_close(losses(logits, labels), expected)


def test_fine_tuning_that_overflows_gets_a_vast_error_and_not_a_missing_one():
    options = {"agent_options": {"inner_lr": 10.0}, "validation_tasks": 4, "validations": 1}
    run = metarl.train("pretrained", "sinusoid", steps=200, **options)
    first, *_, last = metarl.evaluate(run, tasks=4)["curve"]
    assert first["mse"] < 20 and last["mse"] == pytest.approx(1e30)
