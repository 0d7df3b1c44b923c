"""Subclasses of Meta-World's environments with cheaper helpers and the same numbers.

No reward is rewritten. Their own code runs, and finds scalar versions of the array helpers that
it calls. Meta-World's modules are left untouched, so official environments in the process are too.
"""

import functools
import inspect
import math
import types
from typing import Any

import mujoco
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.utils import reward_utils

from metarl.core.spaces import Array


def tolerance(
    x: Any,
    bounds: tuple[float, float] = (0.0, 0.0),
    margin: float = 0.0,
    sigmoid: str = "gaussian",
    value_at_margin: float = 0.1,
) -> Any:
    """`reward_utils.tolerance`, quickly in the usual cases: one number, and one of two shapes."""
    low, high = bounds
    usual = sigmoid == "long_tail" or sigmoid == "gaussian"
    if not (usual and isinstance(x, float) and margin > 0 and low <= high):
        return reward_utils.tolerance(x, bounds, margin, sigmoid, value_at_margin)
    if low <= x <= high:
        return 1.0
    distance = float((low - x if x < low else x - high) / margin)
    if sigmoid == "gaussian":
        return math.exp(distance * distance * math.log(value_at_margin))
    return 1 / ((distance * math.sqrt(1 / value_at_margin - 1)) ** 2 + 1)


class Rotation:
    """SciPy's `Rotation.from_matrix(m).as_quat()` for one proper rotation (Markley 2008)."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    @classmethod
    def from_matrix(cls, matrix: Array) -> "Rotation":
        return cls(matrix)

    def as_quat(self) -> Array:
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = self.matrix.tolist()
        trace = xx + yy + zz
        largest = max(xx, yy, zz, trace)
        if largest == xx:
            quaternion = (1 - trace + 2 * xx, yx + xy, zx + xz, zy - yz)
        elif largest == yy:
            quaternion = (xy + yx, 1 - trace + 2 * yy, zy + yz, xz - zx)
        elif largest == zz:
            quaternion = (xz + zx, yz + zy, 1 - trace + 2 * zz, yx - xy)
        else:
            quaternion = (zy - yz, xz - zx, yx - xy, 1 + trace)
        length = math.hypot(*quaternion)
        return np.array([part / length for part in quaternion])


def norm(x: Any, *args: Any, **kwargs: Any) -> Any:
    """`np.linalg.norm`, without its dispatch for a plain vector."""
    if args or kwargs or type(x) is not np.ndarray or x.ndim != 1:
        return np.linalg.norm(x, *args, **kwargs)
    square = x.dot(x)
    return np.float64(math.sqrt(square)) if isinstance(square, float) else np.sqrt(square)


def hstack(parts: Any) -> Any:
    """`np.hstack`, quickly for two numbers."""
    is_pair = len(parts) == 2 and isinstance(parts[0], float) and isinstance(parts[1], float)
    return np.array(parts) if is_pair else np.hstack(parts)


def _module_with(module: types.ModuleType, **replaced: Any) -> types.SimpleNamespace:
    return types.SimpleNamespace(**vars(module) | replaced)


_QUICK_GLOBALS = {
    "Rotation": Rotation,
    "reward_utils": _module_with(reward_utils, tolerance=tolerance),
    "np": _module_with(np, hstack=hstack, linalg=_module_with(np.linalg, norm=norm)),
}
_HOT_METHODS = ("compute_reward", "_gripper_caging_reward", "_get_quat_objects")


def _with_quick_globals(function: Any, **more: Any) -> types.FunctionType:
    names = function.__globals__ | _QUICK_GLOBALS | more
    return types.FunctionType(
        function.__code__, names, function.__name__, function.__defaults__, function.__closure__
    )


class Lean:
    """Overrides of the plumbing that all 50 classes inherit."""

    model: Any
    data: Any
    fullpath: str

    def _initialize_simulation(self) -> tuple[Any, Any]:
        """Without visual geometry: a seventh of the memory, and the same physics."""
        spec = mujoco.MjSpec.from_file(self.fullpath)
        spec.compiler.discardvisual = True
        # Some classes read a named visual geom. With a bit that nothing else has, it is kept and
        # still collides with nothing.
        kept = [g for g in spec.geoms if g.name and not g.contype and not g.conaffinity]
        for geom in kept:
            geom.contype = 1 << 30
        model = spec.compile()
        for geom in kept:
            model.geom(geom.name).contype = 0
        data = mujoco.MjData(model)
        self._body_position = functools.cache(lambda name: data.body(name).xpos)
        self._site_position = functools.cache(lambda name: data.site(name).xpos)
        return model, data

    def get_body_com(self, name: str) -> Any:
        return self._body_position(name)

    def _get_site_pos(self, name: str) -> Any:
        return self._site_position(name).copy()

    @property
    def tcp_center(self) -> Any:
        site = self._site_position
        return (site("rightEndEffector") + site("leftEndEffector")) / 2.0

    def touching_object(self, geom: int) -> bool:
        mujoco.mj_forward(self.model, self.data)  # a step leaves only positions up to date
        return super().touching_object(geom)  # type: ignore[misc, no-any-return]


def lean_environment(name: str) -> Any:
    official = ALL_V3_ENVIRONMENTS[name]
    # Rewards call their static helpers through the class's name.
    helpers = {
        helper: _with_quick_globals(getattr(official, helper))
        for helper, value in vars(official).items()
        if isinstance(value, staticmethod)
    }
    by_name = {official.__name__: type(official.__name__, (official,), helpers)}
    hot = {method: getattr(official, method) for method in _HOT_METHODS}
    hot["evaluate_state"] = inspect.getclosurevars(official.evaluate_state).nonlocals["func"]
    methods: dict[str, Any] = {
        method: _with_quick_globals(function, **by_name) for method, function in hot.items()
    }
    if name != "stick-push-v3":  # the others ask only for `grasp_success`, which is not scored
        methods["touching_main_object"] = False
    return type(official.__name__, (Lean, official), methods)()
