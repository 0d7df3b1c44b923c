"""Trains on a two-node Ray cluster that loses a node. Its only network must be loopback."""

import importlib
import socket
import sys
import threading
from pathlib import Path

import gymnasium
import ray
from helpers import same, tensors, train_tiny, wait_until
from ray.cluster_utils import Cluster
from toys import Guess

import metarl


class Located(Guess):
    """Notes the nodes that it runs on. Once, on the doomed one, it waits to be killed."""

    def make_env(self, tasks, rng):
        if ray.is_initialized():
            node = ray.get_runtime_context().get_node_id()
            (folder / f"ran-{node}").touch()
            if (folder / f"doomed-{node}").exists():
                (folder / "waiting").touch()
                threading.Event().wait()
        return super().make_env(tasks, rng)


assert [name for _, name in socket.if_nameindex()] == ["lo"]
folder = Path.cwd()
local = train_tiny("maml-trpo", Located(), "local", jobs=4)
local_result = metarl.evaluate(local, tasks=Located(), count=8, workers=0)

node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
try:
    second = cluster.add_node(**node)
    (folder / f"doomed-{second.node_id}").touch()

    def lose_the_node():
        wait_until((folder / "waiting").exists)
        cluster.remove_node(second, allow_graceful=False)

    threading.Thread(target=lose_the_node, daemon=True).start()
    remote = train_tiny("maml-trpo", Located(), "remote", jobs=4, ray=cluster.address)
    assert metarl.evaluate(remote, tasks=Located(), count=8, ray=cluster.address) == local_result

    # An id that this script registers, from a module that is not on the nodes' path.
    Path("away").mkdir()
    Path("away/local_wages.py").write_text("from environments import Wage\nclass Mine(Wage): pass")
    sys.path.append("away")
    importlib.import_module("local_wages")
    gymnasium.register("Mine-v0", "local_wages:Mine", max_episode_steps=3, kwargs={"wage": 2.0})
    mine = metarl.GymTasks(lambda rng: {"k": rng.random()}, lambda t: gymnasium.make("Mine-v0"))
    run = train_tiny("rl2", mine, "registered", steps=100, ray=cluster.address)
    assert metarl.evaluate(run, tasks=mine, count=4, ray=cluster.address)["return"] == 6
finally:
    cluster.shutdown()
assert len(list(folder.glob("ran-*"))) == 2
assert same(tensors(remote), tensors(local))
print("the same on two nodes, one of them lost")
