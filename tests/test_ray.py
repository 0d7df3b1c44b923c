import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import types

import pytest
from helpers import ROOT, command

# Ray probes outside addresses as it starts, so it gets a network of its own with only loopback.
# Its processes get a namespace too, so that they all end with the test.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"', "-"]


@pytest.mark.exhaustive
def test_a_two_node_cluster_gives_the_local_result_and_survives_losing_a_node():
    ready = importlib.util.find_spec("ray") and shutil.which("unshare")
    if not os.environ.get("CI") and not (ready and subprocess.call([*ISOLATED, "true"]) == 0):
        pytest.skip("needs the ray extra, iproute2 and network namespaces")
    output = subprocess.check_output(
        [*ISOLATED, sys.executable, ROOT / "tests/ray_cluster.py"],
        env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"},
        text=True,
        timeout=600,
    )
    assert "the same on two nodes" in output


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    status, _, errors = command("train", "rl2", "bandit", "--ray", "127.0.0.1:6379")
    assert status == 2 and "[ray]" in errors
    assert not list(tmp_path.iterdir())


def test_a_dead_address_is_refused_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", types.SimpleNamespace(is_initialized=lambda: False))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*unused.getsockname())
        status, _, errors = command("train", "rl2", "bandit", "--ray", address)
    assert status == 2 and "no Ray cluster" in errors
