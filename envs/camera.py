"""Offscreen pictures of a MuJoCo state, with or without a display."""

import atexit
import contextlib
import functools
import importlib
import os
import sys
import warnings
from typing import Any

import mujoco
import numpy as np

from metarl.core.errors import UsageError
from metarl.core.spaces import Array

from .physics import STATE

SIZE = 320


@functools.cache
def _gl_context() -> Any:
    """In software where that is installed, since a `DISPLAY` that is set need not be usable."""
    if sys.platform == "linux" and "MUJOCO_GL" not in os.environ:
        # PyTorch loads Triton late, and Triton's LLVM crashes if it finds OSMesa's already loaded.
        with contextlib.suppress(ImportError):
            importlib.import_module("triton")
        try:
            return importlib.import_module("mujoco.osmesa").GLContext(SIZE, SIZE)
        except Exception:  # the library is missing, which PyOpenGL reports in many ways
            if "DISPLAY" not in os.environ:
                raise
    with warnings.catch_warnings(action="error"):  # GLFW only warns that it has no display
        return mujoco.GLContext(SIZE, SIZE)


@functools.lru_cache(maxsize=1)
def _studio(model: Any) -> tuple[Any, Any, Any]:
    scene = mujoco.MjvScene(model, maxgeom=1000)
    # Both are slow in software.
    scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
    scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    return mujoco.MjData(model), scene, context


@atexit.register
def _release() -> None:
    """Left to the interpreter's shutdown, the context would outlive its library."""
    _studio.cache_clear()
    _gl_context.cache_clear()


def photograph(model: Any, state: Array, camera: str) -> Array:
    try:
        _gl_context().make_current()
        data, scene, context = _studio(model)
    except Exception as error:  # each backend fails in its own way
        raise UsageError(
            f"MuJoCo cannot render here ({error}); without a display it needs the system package "
            "libosmesa6 (apt install libosmesa6), or MUJOCO_GL=egl on a GPU"
        ) from None
    mujoco.mj_setState(model, data, state, STATE)
    mujoco.mj_forward(model, data)
    view = mujoco.MjvCamera()
    view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera(camera).id
    mujoco.mjv_updateScene(
        model, data, mujoco.MjvOption(), None, view, mujoco.mjtCatBit.mjCAT_ALL, scene
    )
    viewport, pixels = mujoco.MjrRect(0, 0, SIZE, SIZE), np.empty((SIZE, SIZE, 3), np.uint8)
    mujoco.mjr_render(viewport, scene, context)
    mujoco.mjr_readPixels(pixels, None, viewport, context)
    return pixels[::-1]
