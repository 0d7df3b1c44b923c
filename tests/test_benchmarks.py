import importlib
import json

import numpy as np
import pytest
from helpers import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_the_results_script_scores_rows_and_never_reuses_a_stale_run(
    script, monkeypatch, capsys, tmp_path
):
    run, rows = script("run"), script("rows")
    trained = rows.Row("rl2", "bandit", 50, seeds=(0, 1), settings={"steps": 1})
    chance = rows.Row("random", "bandit", 4000)
    monkeypatch.setitem(rows.SETS, "tiny", [trained, chance])
    monkeypatch.setattr(rows, "RESULTS", tmp_path)
    monkeypatch.setattr("sys.argv", ["run.py", "tiny", "--runs", "out", "--publish"])
    for _ in range(2):  # the second time, it finds the runs
        run.main()
        _, _, first, second = capsys.readouterr().out.strip().splitlines()
        assert "rl2 bandit --steps 1" in first and "random bandit" in second
        assert float(second.split("**")[1]) == pytest.approx(5, abs=0.1)
    assert [record["seed"] for record in json.loads(trained.file.read_text())] == [0, 1]

    config = tmp_path / "out/rl2-bandit-steps-1-seed0/config.toml"
    config.write_text(config.read_text().replace("lr = ", "lr = 1"))
    with pytest.raises(SystemExit, match="other settings"):
        run.main()


def test_the_docs_tables_are_those_of_the_data_files(script):
    publish, rows = script("publish"), script("rows")
    blocks = 0
    for page in publish.PAGES:
        text = page.read_text("utf-8")
        assert publish.with_tables(text) == text, f"{page.name}: run benchmarks/publish.py"
        blocks += len(publish.BLOCK.findall(text))
    assert blocks >= len(rows.SETS)
    published = [row for name, some in rows.SETS.items() if name != "demo" for row in some]
    for row in published:
        assert [record["seed"] for record in row.published_scores()] == list(row.seeds)
    wanted = {row.file for row in published} | {script("two_step").FILE, script("defaults").FILE}
    assert set(rows.RESULTS.iterdir()) == wanted


def test_the_class_table_joins_a_run_s_splits_and_marks_new_classes(script):
    def scored(split, *seeds):
        row = script("rows").Row("rl2", "ml10", 2, split=split, measure="success")
        classes = [{name: {"success": rate} for name, rate in seed.items()} for seed in seeds]
        return row, [{"scores": {"classes": some, "held_out": True}} for some in classes]

    seen = scored("validation", {"a": 1, "b": 0}, {"a": 0.5, "b": 0})
    lines = script("tables").class_table([seen, scored("test", {"c": 0.25, "d": 1})]).splitlines()
    assert lines[0] == "| Class | `rl2 ml10` |"
    assert lines[2:] == ["| a | 75% |", "| b | 0% |", "| c | **25%** |", "| d | **100%** |"]


def test_stay_probabilities_tell_model_free_from_model_based_choice(script):
    rng = np.random.default_rng(0)
    rare, reward = rng.random((2, 50, 10)) < 0.4

    def stays(switches):
        choice = (switches.cumsum(1) - switches) % 2
        return script("two_step").stay_probabilities(choice, choice ^ rare, reward)

    assert list(stays(~reward).values()) == [1, 1, 0, 0]
    assert list(stays(reward == rare).values()) == [1, 0, 0, 1]


def test_a_published_interval_covers_the_spread_between_seeds(script):
    records = [{"scores": {"return": x, "return_ci": [x, x]}} for x in (6.83, 8.31, 8.50)]
    assert script("tables").figure(script("rows").Row("a", "b", 1), records) == "**7.88** ± 2.3"


@pytest.mark.parametrize(
    ("name", "task", "best"),
    [
        ("Room", {"goal": (4, 3)}, 15 - 6),
        ("Doors", {"paying": 1}, 1),
        ("Reach", {"goal": [0.4, 0.0]}, -0.3 - 0.2 - 0.1),
        ("Dial", {"setting": 0.3}, 0),
        ("Lock", {"code": [2, 0, 2]}, 1 - 3 * 0.05),
        ("Ring", {"cell": 13}, 20 - 2),
        ("Ends", {"side": -1}, 400 - 19),
    ],
)
def test_a_small_family_s_expert_earns_its_closed_form(script, name, task, best):
    families = script("small_families")
    assert families.optimum(getattr(families, name), [task]) == pytest.approx(best)


@pytest.mark.exhaustive
def test_the_defaults_script_scores_between_random_and_the_expert(script):
    defaults, levers = script("defaults"), script("small_families").Levers
    untrained, trained = (defaults.measure("oracle", levers, "validation", n) for n in (1, 60_000))
    assert (trained["random"], trained["optimum"]) == pytest.approx((1.5, 4.5), abs=0.2)
    assert abs(defaults.score(untrained)) < 0.15 and defaults.score(trained) > 0.7
