import json
import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_trains_and_evaluates(source, tmp_path):
    def run(*words, **settings):
        return subprocess.check_output(list(map(str, words)), text=True, **settings)

    clone, site = tmp_path / "clone", tmp_path / "site"
    junk = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, clone, ignore=junk)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", "wheels", clone)
        (package,) = tmp_path.glob("wheels/*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "test"]):
            run("git", *words, cwd=clone)
        package = f"git+{clone.as_uri()}"
    run(*pip, "install", "--no-deps", "--target", site, package)
    assert not (site / "envs").exists() and not (site / "agents").exists()

    # Without `site`, this environment's editable install cannot stand in for a missing file.
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *libraries])}
    metarl = [sys.executable, "-S", site / "bin/metarl"]
    small = ["--steps", 1, "--tasks.horizon", 3, "--out", "run"]
    run(*metarl, "train", "rl2", "ml1-reach", *small, env=env)
    assert json.loads(run(*metarl, "eval", "run", "--json", "--tasks", 2, env=env))["tasks"] == 2
    assert "report.html" in run(*metarl, "report", "run", env=env)
    assert "rl2 bandit" in run(*metarl, "list", env=env, cwd=clone)
