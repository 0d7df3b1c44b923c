import os

import hypothesis
import pytest
import torch

hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    """Runs land in a scratch folder, and commands can import the test helpers and examples."""
    from helpers import ROOT

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    paths = [ROOT / "tests", ROOT, *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
