"""The replay store keeps the latest whole trials, in memory and across a kill."""

import shutil

import numpy as np
import pytest
import torch
from helpers import REPLAYING, same, tensors, train_tiny
from hypothesis import given
from hypothesis import strategies as st

import metarl
from metarl.core.replay import ReplayStore
from metarl.run import run_dir
from metarl.run.replay_files import ReplayFiles
from metarl.run.run_dir import RunDir
from metarl.training import loop

batches = st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=6).filter(any), min_size=1)


def add(store, lengths, everything):
    """Each step holds its own number."""
    mask = torch.arange(5) < torch.tensor(lengths).unsqueeze(1)
    numbers = torch.full(mask.shape, -1)
    numbers[mask] = store.end + torch.arange(mask.sum())
    store.add({"number": numbers}, mask)
    everything += [tuple(row[real].tolist()) for row, real in zip(numbers, mask, strict=True)]


def held(store):
    steps, mask = store.sample(300, np.random.default_rng(0))
    return {tuple(row[real].tolist()) for row, real in zip(steps["number"], mask, strict=True)}


@given(batches, st.integers(5, 20))
def test_it_holds_the_latest_whole_trials_that_fit(batches, capacity):
    store, everything = ReplayStore(capacity), []
    for lengths in batches:
        add(store, lengths, everything)
    assert held(store) == {t for t in everything if t and t[0] >= store.end - capacity}
    assert sum(len(block.steps["number"]) for block in store.unsaved[1:]) <= capacity


@given(batches, st.integers(5, 20), st.integers(1, 4))
def test_files_give_the_same_store_back_and_stay_bounded(tmp_path_factory, batches, size, every):
    files, store = ReplayFiles(tmp_path_factory.mktemp("replay")), ReplayStore(size)
    for index, lengths in enumerate(batches):
        add(store, lengths, [])
        if index % every == 0:
            files.append(store.unsaved)
            files.keep_only(store.end - size, store.end)
            store.unsaved, loaded = (), ReplayStore(size)
            files.load(loaded, store.end)
            assert held(loaded) == held(store)
            assert sum(end - first for first, end, _ in files.spans()[1:]) <= size


SMALL = {"agent_options": {"replay_steps": 200}, "steps": 1000}


@pytest.mark.parametrize("name", REPLAYING)
def test_a_kill_between_the_trials_and_their_checkpoint_loses_nothing(name, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    whole, write, saves = (
        train_tiny(name, "toys:Guess", "whole", **SMALL),
        run_dir.write_atomically,
        [],
    )

    def killed(path, content):
        saves.append(path.name)
        if saves.count("latest.safetensors") == 12 and path.name == "latest.safetensors":
            shutil.copytree("run", "killed")
        write(path, content)

    monkeypatch.setattr(run_dir, "write_atomically", killed)
    train_tiny(name, "toys:Guess", **SMALL)
    copy = RunDir.open("killed")
    assert copy.replay.spans()[-1][1] > copy.load("latest").position.replay_steps[1]
    assert same(tensors(metarl.resume("killed")), tensors(whole))
    assert len(copy.replay.spans()) <= 6


def test_a_run_goes_on_without_its_trials_and_says_so(caplog):
    run = train_tiny("rl2-sac", "toys:Guess", **SMALL)
    shutil.copytree(run, "kept")
    shutil.rmtree(run / "replay")
    metarl.resume("kept", steps=1500)
    assert not caplog.text
    metarl.resume(run, steps=1500)
    assert "has only 0 of the 200 steps" in caplog.text
    assert not same(tensors(run), tensors("kept"))


def test_a_damaged_file_of_trials_is_named():
    run = train_tiny("rl2-sac", "toys:Guess", **SMALL)
    *_, (_, _, file) = RunDir(run).replay.spans()
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    with pytest.raises(metarl.UsageError, match=f"{file.name} is damaged"):
        metarl.resume(run, steps=1500)
