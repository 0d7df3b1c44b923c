"""Meta-World's step for many rows: array code around each class's own reward and success."""

import functools
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from metarl.core import pulse
from metarl.core.spaces import Array
from metarl.tasks import BatchEnv, Step, Task

from ..physics import STATE, Part, Rows, quietly
from .simulator import Simulator, Start, simulator

FRAME = 18  # hand (3), gripper (1), and two objects' position (3) and rotation (4)
OBSERVATION_SIZE = 2 * FRAME + 3  # this frame, the last one, and the goal


class SawyerBatch(BatchEnv):
    """With `labels` [row, class], observations show the goal and end with the label."""

    def __init__(self, tasks: Sequence[Task], labels: Array | None) -> None:
        self.labels = labels
        self.classes = []
        for name in dict.fromkeys(task["name"] for task in tasks):
            rows = [row for row, task in enumerate(tasks) if task["name"] == name]
            goals = [tuple(tasks[row]["rand_vec"]) for row in rows]
            self.classes.append((np.array(rows), OneClass(name, goals, labels is not None)))
            pulse.beat()  # setting up 50 classes is slow, but not stuck
        self.count = len(tasks)

    def reset(self) -> Array:
        observation = np.empty((self.count, OBSERVATION_SIZE))
        for rows, batch in self.classes:
            observation[rows] = batch.reset()
        return self._labelled(observation)

    @quietly
    def step(self, action: Array, active: Array) -> Step:
        observation = np.empty((self.count, OBSERVATION_SIZE))
        outcome = np.empty((self.count, 2))
        diverged = np.zeros(self.count, bool)
        # All the physics, then all the rewards. Row by row, they push each other out of cache.
        for rows, batch in self.classes:
            diverged[rows] = batch.simulate(action[rows], active[rows])
        sound = active & ~diverged
        for rows, batch in self.classes:
            observation[rows], outcome[rows] = batch.score(action[rows], sound[rows])
        reward, success = outcome.T
        return Step(self._labelled(observation), reward, success=success > 0, diverged=diverged)

    def render(self) -> Array:
        from ..camera import photograph

        batch = self.classes[0][1]
        model, start = _visual_model(batch.envs[0].fullpath), batch.starts[0]
        model.body_pos, model.site_pos = start.body_pos, start.site_pos
        # That camera is mounted upside down.
        return photograph(model, batch.rows.each[0], camera="corner")[::-1, ::-1]

    def _labelled(self, observation: Array) -> Array:
        return observation if self.labels is None else np.hstack([observation, self.labels])


@functools.lru_cache(maxsize=1)
def _visual_model(path: str) -> Any:
    return mujoco.MjModel.from_xml_path(path)


class OneClass:
    """The rows of one class, which take turns in its simulator."""

    def __init__(self, name: str, goals: Sequence[tuple[float, ...]], shows_goal: bool) -> None:
        self.simulator: Simulator = simulator(name)
        self.starts: list[Start] = [self.simulator.start(goal, shows_goal) for goal in goals]
        self.shows_goal = shows_goal
        self.rows = Rows(self.simulator.model, len(goals))
        self.hand_target = self.rows.part(Part.mjSTATE_MOCAP_POS)
        self.hand_rotation = self.rows.part(Part.mjSTATE_MOCAP_QUAT)
        self.gripper = self.rows.part(Part.mjSTATE_CTRL)

    def reset(self) -> Array:
        self.rows.array[:] = [start.state for start in self.starts]
        self.hand_rotation[:] = (1, 0, 1, 0)
        self.envs = [self.simulator.environment(start.attributes) for start in self.starts]
        observation = np.array([start.observation for start in self.starts])
        self.frame = observation[:, :FRAME].copy()
        return observation

    def simulate(self, action: Array, active: Array) -> Array:
        """Returns the rows that diverged."""
        simulator, first = self.simulator, self.envs[0]
        model, data = simulator.model, simulator.data
        moved = self.hand_target + _clip(action[:, :3], -1, 1) * first.action_scale
        self.hand_target[:] = _clip(moved, first.mocap_low, first.mocap_high)
        self.gripper[:, 0], self.gripper[:, 1] = action[:, 3], -action[:, 3]

        diverged = np.zeros(len(action), bool)
        with simulator.lock:
            warnings = data.warning.number
            for row in active.nonzero()[0].tolist():
                state = self.rows.each[row]
                simulator.body_pos[:] = self.starts[row].body_pos
                mujoco.mj_setState(model, data, state, STATE)
                mujoco.mj_step(model, data, first.frame_skip)
                mujoco.mj_getState(model, data, state, STATE)
                if np.count_nonzero(warnings):  # MuJoCo has quietly reset itself
                    diverged[row], warnings[:] = True, 0
        return diverged

    def score(self, action: Array, active: Array) -> tuple[Array, Array]:
        """Observations, and [row, (reward, success)]."""
        simulator = self.simulator
        model, data = simulator.model, simulator.data
        raw = np.zeros((len(action), OBSERVATION_SIZE))
        raw[:, FRAME : 2 * FRAME] = self.frame
        observation, outcome = np.zeros(raw.shape), np.zeros((len(action), 2))
        hand, left, right = map(self.envs[0].get_body_com, ("hand", "leftclaw", "rightclaw"))
        with simulator.lock:
            for row in active.nonzero()[0].tolist():
                env, start = self.envs[row], self.starts[row]
                simulator.body_pos[:], simulator.site_pos[:] = start.body_pos, start.site_pos
                mujoco.mj_setState(model, data, self.rows.each[row], STATE)
                mujoco.mj_kinematics(model, data)  # rewards read only positions
                env.curr_path_length += 1

                seen, gap = raw[row], right - left
                seen[:3], seen[3] = hand, min(gap.dot(gap) ** 0.5 / 0.1, 1.0)
                positions, rotations = env._get_pos_objects(), env._get_quat_objects()
                seen[4:7], seen[7:11] = positions[:3], rotations[:4]
                if len(positions) > 3:
                    seen[11:14], seen[14:18] = positions[3:], rotations[4:]
                if self.shows_goal:
                    seen[-3:] = env._get_pos_goal()
                # Some rewards keep a view of the observation, so each gets an array of its own.
                observation[row] = clipped = _clip(seen, start.low, start.high)
                outcome[row, 0], info = env.evaluate_state(clipped, action[row])
                outcome[row, 1] = info["success"]
        self.frame = raw[:, :FRAME]
        return observation, outcome


def _clip(value: Array, low: Array | float, high: Array | float) -> Array:
    return np.minimum(np.maximum(value, low), high)  # a third of the cost of np.clip
