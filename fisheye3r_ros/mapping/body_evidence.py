"""Telling the vehicle from the scene in one step of a camera.

Each cell of the later picture is sought in the earlier one twice: at the same place, and where the step says that it
was. Sky, blank road, lane markings and the far end of a street fit both, and so say nothing.
"""

from __future__ import annotations

import cv2
import numpy as np

from fisheye3r_ros.geometry.grids import resized
from fisheye3r_ros.mapping.cameras import Camera
from fisheye3r_ros.mapping.view import View, blended, cells_of, looked_up

ALIKE = 0.35  # a mismatch, where unrelated textures score about 1
NOISE = 2.0  # grey levels
WINDOW = (5, 5)


def find_body(camera: Camera, earlier: View, later: View) -> bool:
    """Teach the camera's body what this step shows. Returns whether its mask has changed."""
    lit, surface = cv2.erode(camera.lit, np.ones(WINDOW, np.uint8)), later.surface
    before, now = (_detail(view.surface.colours, lit.shape) for view in (earlier, later))
    # The body is near. A guess that anything else is near would turn far mountains into a body.
    nearness = resized(surface.inverse_range, lit.shape)
    nearness = np.where(camera.hidden(lit.shape), 2 * surface.typical, nearness)
    near = nearness > surface.typical
    cells = cells_of(later.points_in(earlier, nearness * near), earlier.lens, lit.shape)
    in_place, moved = _mismatch(now, before), _mismatch(now, blended(before, cells))
    inside, traced = lit > 0, looked_up(lit, cells) > 0
    contrast = cv2.blur(np.abs(now), WINDOW)
    changed = inside & (contrast > NOISE / 2) & (in_place > 2 * ALIKE)
    stayed = inside & (contrast > NOISE) & traced & (in_place < ALIKE) & (moved > in_place + ALIKE)
    passed = changed & ((moved < ALIKE) | ~near)  # unlike a reflection in the paint, which changes too
    return camera.body.learn(stayed, changed, passed, camera.lit)


def _detail(colours: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    grey = cv2.resize(cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY), shape[::-1], interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 0.6) - cv2.blur(grey.astype(np.float32), WINDOW)


def _mismatch(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One less the correlation."""
    products, ours, theirs = (cv2.blur(a * b, WINDOW) for a, b in ((first, second), (first, first), (second, second)))
    return 1 - products / np.sqrt(np.maximum(ours * theirs, 0) + 0.1)
