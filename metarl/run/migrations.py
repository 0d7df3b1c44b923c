"""From the files of earlier run formats to today's. They are changed as they are read."""

from collections.abc import Collection
from typing import Any

from torch import Tensor

FORMAT = 2

RENAMED_SINCE_FORMAT_1 = {
    "model/policy.core.": "model/policy.memory.layer.",
    "model/policy.actor.": "model/policy.head.",
    "model/critic.layers.": "model/critic.network.layers.",
    "model/normalise_task.": "model/critic.normalise_task.",
    "model/normalise_value.": "model/critic.return_scale.",
    "model/reward_rate.": "model/critic.return_scale.",
    "critic_optimiser/": "critic.optimiser/",
}


def migrated_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["format"] == 1 and isinstance(manifest.get("problem"), dict):
        # Its policy learned without masks, and with actions not moved into a box with one bound.
        problem = manifest["problem"] | {"actions_start_inside": False, "ignores_masks": True}
        return manifest | {"format": 2, "problem": problem}
    return manifest


def migrated_evaluation(result: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept only scores that it took for the run's own, and no fingerprint of them."""
    if "own_tasks" in result:
        return result
    if result.get("diverged_episodes"):  # its returns were means over the survivors
        result["return"] = None
        result["per_task"]["return"] = [[None] * len(result["curve"])] * result["tasks"]
    return result | {"own_tasks": True, "fingerprint": None}


def renamed_tensors(tensors: dict[str, Tensor], wanted: Collection[str]) -> dict[str, Tensor]:
    """An agent may still have a part of an old name, so a part that is `wanted` is left alone."""
    for old, new in RENAMED_SINCE_FORMAT_1.items():
        if not any(name.startswith(old) for name in wanted):
            tensors = {
                new + name.removeprefix(old) if name.startswith(old) else name: tensor
                for name, tensor in tensors.items()
            }
    return tensors
