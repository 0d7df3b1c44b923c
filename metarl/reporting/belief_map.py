"""Paints an agent's belief about where the goal is onto a picture of the task."""

from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from metarl.core import spaces
from metarl.core.episodes import State
from metarl.core.spaces import Array
from metarl.rl.agent import Agent
from metarl.tasks.environment import Places

BELIEF = (191, 57, 137)


def goal_chances(agent: Agent[Any], state: State, places: Places) -> Array | None:
    """[place]: the agent's chance that a step there pays. None if it holds no such belief."""
    everywhere = np.ones(len(places.corners), bool)
    observation = spaces.encode(agent.problem.observation_space, places.observation, everywhere)
    if (expected := agent.expected_rewards(state, torch.tensor(observation).float())) is None:
        return None
    without, with_goal = places.rewards
    chances: Array = ((expected.numpy() - without) / (with_goal - without)).clip(0, 1)
    return chances


def painted(picture: Array, places: Places, chances: Array) -> Array:
    image = Image.fromarray(picture)
    pen, font = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(11)
    for (left, top, right, bottom), chance in zip(places.corners, chances, strict=True):
        pen.rectangle((left, top, right, bottom), (*BELIEF, round(170 * chance**0.5)))
        if right - left > 30:
            pen.text((left + 3, top + 2), f"{chance:.0%}", "#1f2328", font)
    return np.asarray(image)
