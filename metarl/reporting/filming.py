"""Filming episodes, with a caption on each frame."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

import imageio.v3 as iio
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from metarl.core import seeding
from metarl.core.episodes import Episodes, State
from metarl.core.errors import UsageError
from metarl.core.problem import TaskBatch
from metarl.core.spaces import Array
from metarl.core.text import printable
from metarl.rl.agent import Agent
from metarl.sampling.actors import Actor
from metarl.sampling.rollout import play
from metarl.tasks import BatchEnv, Step, TaskDistribution

from .belief_map import goal_chances, painted

SIZE, CAPTION = 320, 48
MAX_FRAMES = 100
INK, PAID, UNPAID = "#1f2328", "#2da44e", "#8c959f"


@dataclass
class Recorder(BatchEnv):
    """Passes everything to `env`, and photographs it every `stride` steps."""

    env: BatchEnv
    stride: int
    solved_at: int | None = None

    def reset(self) -> Any:
        observation = self.env.reset()
        self.time = 0
        self.pictures = {0: self.env.render()}
        return observation

    def step(self, action: Array, active: Array) -> Step:
        step = self.env.step(action, active)
        self.time += 1
        if self.solved_at is None and step.success is not None and np.ravel(step.success)[0]:
            self.solved_at = self.time
        if self.time % self.stride == 0:
            self.pictures[self.time] = self.env.render()
        return step

    def action_mask(self) -> Array | None:
        return self.env.action_mask()


@dataclass
class Take:
    title: str
    group: str
    episode: Episodes
    moments: list[tuple[int, Array | None]]
    solved_at: int | None

    def frame(self, index: int) -> Array:
        time, picture = self.moments[min(index, len(self.moments) - 1)]
        image = Image.new("RGB", (SIZE + 8, SIZE + CAPTION), "white")
        panel = self.chart(time) if picture is None else Image.fromarray(picture)
        panel.thumbnail((SIZE, SIZE))
        image.paste(panel, (4, CAPTION))
        status = f"step {time}   return {float(self.episode.reward[0, 0, :time].sum()):.1f}"
        solved = self.solved_at is not None and time >= self.solved_at
        pen = ImageDraw.Draw(image)
        pen.text((8, 4), self.title, INK, ImageFont.load_default(18))
        pen.text((8, 28), status + "   success" * solved, PAID if solved else INK, _small())
        pen.text((8, CAPTION + 4), self.group, "white", _small(), stroke_width=2, stroke_fill=INK)
        return np.asarray(image)

    def chart(self, until: int) -> Image.Image:
        """Actions over time, green where the reward beat the episode's mean."""
        action, reward = self.episode.action[0, 0].numpy(), self.episode.reward[0, 0].numpy()
        image = Image.new("RGB", (SIZE, SIZE), "#f6f8fa")
        pen, (steps, arms) = ImageDraw.Draw(image), action.shape
        heights = np.linspace(0, SIZE - 20, 2 * arms + 1)[1::2]
        for arm in range(0, arms, 1 + arms // 16):
            pen.line((28, heights[arm], SIZE, heights[arm]), "#d0d7de")
            pen.text((6, heights[arm]), str(arm), INK, _small(), anchor="lm")
        pen.text(
            (SIZE / 2, SIZE - 10), "action over time; green paid well", INK, _small(), anchor="mm"
        )
        radius, usual = (
            min(max(130 / steps, 2), 130 / arms, 9),
            min(reward.mean(), 0.99 * reward.max()),
        )
        for time in range(until):
            centre = (28 + (SIZE - 32) * (time + 0.5) / steps, heights[action[time].argmax()])
            pen.circle(centre, radius, PAID if reward[time] > usual else UNPAID)
        return image


def _small() -> Any:
    return ImageFont.load_default(14)


def film(
    title: str,
    agent: Agent[Any],
    state: State,
    distribution: TaskDistribution,
    task: TaskBatch,
    seed: int,
) -> Take:
    problem, rng = agent.problem, seeding.stream(seed, "take")
    with closing(distribution.make_env(task.tasks, rng)) as env:
        recorder = Recorder(env, stride=-(-problem.horizon // MAX_FRAMES))
        places = env.places()
        actor = Actor(agent.policy, problem, (1, 1), rng)
        episode = play(recorder, problem, actor, state, keeps_states=places is not None)
        moments = recorder.pictures | {recorder.time: env.render()}
    for time, picture in moments.items():
        then = {k: v[:, 0, min(time, recorder.time - 1)] for k, v in episode.states.items()}
        if places and picture is not None:
            chances = goal_chances(agent, state | then, places)
            moments[time] = picture if chances is None else painted(picture, places, chances)
    if moments[0] is None and not problem.discrete:
        raise UsageError("these tasks draw no picture; make them with render_mode='rgb_array'")
    # `is_success` counts on the last step.
    solved_at = recorder.solved_at or (recorder.time if episode.success.item() == 1 else None)
    return Take(
        printable(title), printable(task.groups[0]), episode, list(moments.items()), solved_at
    )


def side_by_side(takes: list[Take], suffix: str) -> bytes:
    """The content of an .mp4 or .gif file."""
    count = max(len(take.moments) for take in takes)
    frames = [np.hstack([take.frame(index) for take in takes]) for index in range(count)]
    rate = min(max(len(frames) / 5, 3), 20)
    frames = frames + frames[-1:] * round(rate)  # hold the outcome for a second
    settings: Any = {"duration": 1000 / rate, "loop": 0} if suffix == ".gif" else {"fps": rate}
    return bytes(iio.imwrite("<bytes>", np.stack(frames), extension=suffix, **settings))
