"""Sinusoid regression (Finn et al. 2017, section 5.1)."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.random import Generator

from metarl.few_shot import Examples, FewShotTasks
from metarl.tasks import Split, Task


class Sinusoid(FewShotTasks):
    """y = A sin(x − φ), with A ~ U[0.1, 5], φ ~ U[0, π] and x ~ U[−5, 5]."""

    observation_space = Box(-5, 5, (1,))
    action_space = Box(-5, 5, (1,))

    def draw_batch(self, count: int, split: Split, rng: Generator) -> list[Task]:
        waves = rng.uniform((0.1, 0), (5, np.pi), (count, 2)).tolist()
        inputs = rng.uniform(-5, 5, (count, self.shots + self.queries)).tolist()
        return [
            {"amplitude": amplitude, "phase": phase, "x": x}
            for (amplitude, phase), x in zip(waves, inputs, strict=True)
        ]

    def examples(self, tasks: Sequence[Task]) -> Examples:
        amplitude, phase, x = (
            torch.from_numpy(np.array([task[key] for task in tasks], np.float32)).view(
                len(tasks), -1, 1
            )
            for key in ("amplitude", "phase", "x")
        )
        y, shots = amplitude * torch.sin(x - phase), self.shots
        return Examples(x[:, :shots], y[:, :shots], x[:, shots:], y[:, shots:])

    def picture(self) -> Examples:
        task = max(self.sample(5, "test"), key=lambda task: task["amplitude"])
        return self.examples([task | {"x": [*task["x"][: self.shots], *np.linspace(-5, 5, 101)]}])

    def run_defaults(self) -> dict[str, int]:
        return super().run_defaults() | {"steps": 2_000_000, "validation_tasks": 2000}
