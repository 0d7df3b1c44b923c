import shutil
import zipfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from few_shot_toys import picture, write_folder, write_omniglot
from helpers import command
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import metarl

SPLITS = ("train", "validation", "test")


def classes_of(tasks, split):
    return {name for task in tasks.sample(200, split) for name in task["classes"]}


def refusal(*words):
    status, _, errors = command("train", "protonet", *words)
    assert status == 2 and errors.count("\n") == 1 and not Path("runs").exists()
    return errors


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 2**40))
def test_sinusoid_examples_lie_on_their_wave(shots, queries, seed):
    tasks = metarl.make_tasks("sinusoid", shots=shots, queries=queries)
    drawn = tasks.sample(3, seed=seed)
    examples = tasks.examples(drawn)
    assert (examples.support_x.shape, examples.query_y.shape) == ((3, shots, 1), (3, queries, 1))
    for task, x, y in zip(drawn, examples.query_x, examples.query_y, strict=True):
        assert 0.1 <= task["amplitude"] <= 5 and 0 <= task["phase"] <= np.pi
        assert np.allclose(y, task["amplitude"] * np.sin(x.numpy() - task["phase"]), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "write"), [("images", write_folder), ("omniglot", write_omniglot)]
)
def test_splits_share_no_class_and_a_task_shows_no_image_twice(name, write):
    tasks = metarl.make_tasks(name, **write("data"), shots=2)
    for first, second in combinations([classes_of(tasks, split) for split in SPLITS], 2):
        assert first and second and first.isdisjoint(second)
    examples = tasks.examples(tasks.sample(20, "test"))
    for x in torch.cat([examples.support_x, examples.query_x], dim=1):
        assert len(x.flatten(1).unique(dim=0)) == 3 * (2 + 2)
    # Drawings of one character are near copies, so the nearest one gives the label.
    nearest = torch.cdist(examples.query_x.flatten(2), examples.support_x.flatten(2)).argmin(-1)
    assert torch.equal(examples.support_y.gather(1, nearest), examples.query_y)


def test_omniglot_tests_on_the_evaluation_alphabets_and_turns_whole_classes():
    tasks = metarl.make_tasks("omniglot", **write_omniglot("data"))
    assert {name[:9] for name in classes_of(tasks, "test")} == {"Alphabet4", "Alphabet5"}
    task = tasks.sample(1)[0]
    upright, turned = (tasks.examples([task | {"turns": [n, 0, 0]}]) for n in (0, 1))
    assert upright.query_x.shape == (1, 6, 1, 28, 28)
    assert torch.equal(turned.query_x[0, ::3], upright.query_x[0, ::3].rot90(1, (2, 3)))
    assert (turned.classes != upright.classes).tolist() == [[True, False, False]]


def test_omniglot_reads_the_same_once_a_browser_has_unpacked_it():
    options = write_omniglot("data")
    for archive in Path("data").iterdir():
        zipfile.ZipFile(archive).extractall("unpacked")
    packed, unpacked = (
        metarl.make_tasks("omniglot", **options | {"data": Path(folder)})
        for folder in ("data", "unpacked")
    )
    assert packed.sample(5) == unpacked.sample(5)
    assert torch.equal(*(t.examples(t.sample(5)).query_x for t in (packed, unpacked)))


def test_missing_or_broken_archives_say_where_to_get_them():
    assert "github.com/brendenlake/omniglot" in refusal("omniglot")
    write_omniglot("data")
    Path("data/images_evaluation.zip").write_text("<html>")
    assert "images_evaluation.zip is not a zip" in refusal("omniglot", "--tasks.data", "data")


def test_stray_files_change_nothing():
    options = write_folder("data")
    clean = metarl.make_tasks("images", **options)
    shutil.copytree("data/class 0", "data/.ipynb_checkpoints")
    Path("data/empty").mkdir()
    for name in ("notes.txt", "a.png", "class 1/Thumbs.db", "class 1/._0.png", "class 2/.DS_Store"):
        Path("data", name).write_text("stray")
    Path("data/class 3/3.png").rename("data/class 3/3.PNG")
    littered = metarl.make_tasks("images", **options)
    assert torch.equal(*(t.examples(t.sample(30)).query_x for t in (clean, littered)))


def test_images_read_the_same_however_they_were_saved():
    tasks, plain = metarl.make_tasks("images", **write_folder("data")), picture(0, 0)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    plain.save("plain.png"), plain.convert("RGBA").save("alpha.png"), plain.save("palette.gif")
    plain.rotate(90).save("phone.png", exif=sideways)
    Image.fromarray(np.asarray(plain).astype(np.uint16) * 257).save("deep.png")
    for name in ("alpha.png", "palette.gif", "phone.png", "deep.png"):
        assert np.array_equal(tasks.read(Path(name)), tasks.read(Path("plain.png"))), name


def test_bad_data_is_named_before_a_run_is_made():
    write_folder("data")
    words = ["images", "--tasks.data", "data", "--tasks.ways", 3, "--tasks.queries", 2]
    assert "nowhere" in refusal("images", "--tasks.data", "nowhere")
    assert "tasks.ways = 9" in refusal(*words, "--tasks.ways", 9)
    file = Path("data/class 7/2.png")
    file.write_bytes(file.read_bytes()[:80])
    assert "class 7/2.png is not a readable image" in refusal(*words)
    file.unlink(), Path("data/class 7/1.png").unlink()
    assert "class 7 in" in refusal(*words)


def test_given_splits_are_kept_and_must_not_overlap():
    for split, classes in (("train", range(8)), ("val", range(8, 11)), ("test", range(11, 14))):
        options = write_folder(f"data/{split}", classes) | {"data": "data"}
    tasks = metarl.make_tasks("images", **options)
    assert classes_of(tasks, "validation") == {"class 8", "class 9", "class 10"}
    write_folder("data/test", [0])
    with pytest.raises(metarl.UsageError, match="class 0 is in two splits"):
        metarl.make_tasks("images", **options)


def test_eval_notices_when_a_changed_folder_puts_training_classes_in_the_test():
    options = write_folder("data")
    run = metarl.train("protonet", "images", task_options=options, steps=1, validations=0)
    assert metarl.evaluate(run, tasks=50)["held_out"]
    tasks = metarl.make_tasks("images", **options)
    for name in classes_of(tasks, "test") | classes_of(tasks, "validation"):
        shutil.rmtree(Path("data", name))
    assert not metarl.evaluate(run, tasks=50)["held_out"]
