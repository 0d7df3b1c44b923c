"""The manual is current, and its code runs as it is written."""

import importlib
import re
import shlex
from pathlib import Path

import pytest
from few_shot_toys import write_omniglot
from helpers import ROOT, command

import metarl
from metarl.commands import single_run, tune
from metarl.commands.trials import Budget
from metarl.core.options import option_fields
from metarl.rl.experiment import RlExperiment
from metarl.run import registry
from metarl.training.loop import Loop

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_page(text):
    """Its Python blocks, its configuration files and its `metarl` commands, in order."""
    names = {"__name__": "__main__"}
    for language, code in BLOCK.findall(text):
        lines = [line for line in code.splitlines() if line.startswith("metarl ")]
        if language == "python":
            exec(code, names)
            continue
        if language == "toml":
            Path("page.toml").write_text(code)
            lines = ["metarl train --config page.toml"]
        for line in lines:
            if "--ray" not in line:  # test_ray.py brings the cluster that this needs
                status, _, errors = command(*shlex.split(line, comments=True)[1:])
                assert status == 0, f"{line}\n{errors}"
    return names


@pytest.fixture
def short_budgets(monkeypatch, tmp_path):
    """Runs are real, but they end after their first update, and score only two tasks."""
    resolve = single_run.resolve
    small = {"validation_tasks": 2, "workers": 0, "steps": 1}  # for other processes
    monkeypatch.setattr(
        single_run,
        "resolve",
        lambda layers, *more, **named: resolve([*layers, small], *more, **named),
    )
    monkeypatch.setattr(Loop, "progress", lambda self, position: min(position.iteration / 2, 1))
    monkeypatch.setattr(tune, "Budget", lambda *_: Budget(minutes=None, trials=2))
    monkeypatch.setattr(RlExperiment, "default_count", lambda self, split: 2)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "disabled")


@pytest.mark.exhaustive
@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "tutorial"], ids=lambda p: p.stem)
def test_a_page_s_code_runs(page, short_budgets):
    write_omniglot("data/omniglot", drawings=10, background=40)
    run_page(page.read_text("utf-8"))


def test_a_wrong_command_in_a_page_is_caught(short_budgets):
    run_page("```sh\nmetarl train rl2 bandit --agent.lr 0.1\n```")
    with pytest.raises(AssertionError, match="rate"):
        run_page("```sh\nmetarl train rl2 bandit --agent.rate 0.1\n```")


@pytest.mark.exhaustive
def test_the_tutorial_gives_the_scores_that_it_promises():
    result = run_page((ROOT / "docs/tutorial.md").read_text("utf-8"))["result"]
    first, second = (stage["return"] for stage in result["curve"])
    assert first == pytest.approx(8, abs=1.5) and second == pytest.approx(13, abs=1)
    assert result["random"]["return"] < 2 and result["held_out"]


def test_option_tables_and_examples_are_those_of_the_code(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    updated = importlib.import_module("update_docs").updated
    for page in PAGES:
        text = page.read_text("utf-8")
        assert updated(text) == text, f"{page.name}: run tools/update_docs.py"
    assert "--agent.max-kl" in updated("<!-- options: maml-trpo -->\n<!-- end generated -->\n")


def test_the_docs_name_every_option_and_distribution():
    docs = "".join(page.read_text("utf-8") for page in PAGES)
    agents, tasks = metarl.available()["agents"], metarl.available()["tasks"]
    options = {f.name for a in agents for f in option_fields(registry.agent_class(a).Config)}
    families = {name for name in tasks if not name.startswith("ml1-")}
    assert not [n for n in options | families if f"{n.replace('_', '-')}`" not in docs]
