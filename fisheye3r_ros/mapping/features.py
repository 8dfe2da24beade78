"""Finding corners, and finding them again in another picture."""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np

from fisheye3r_ros.geometry.grids import bilinear, nearest, resized, shrunk
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.transforms import normalised
from fisheye3r_ros.mapping.cameras import Picture

CELLS = 400  # a picture holds at most one corner per cell
WARP_AREA = 5000
PATCH = np.stack(np.meshgrid(np.arange(-4, 5), np.arange(-4, 5)), -1).reshape(-1, 2)
SAME_PATCH = 0.75  # correlation


def detect(picture: Picture, taken: np.ndarray) -> np.ndarray:
    """The best corner of each cell that holds none of the `taken` pixels."""
    strength = cv2.cornerMinEigenVal(cv2.GaussianBlur(picture.grey, (0, 0), 0.8), 5)
    strength[resized(picture.footprint, strength.shape) == 0] = 0
    strength[strength < cv2.dilate(strength, np.ones((5, 5), np.uint8))] = 0
    strength[:8] = strength[-8:] = strength[:, :8] = strength[:, -8:] = 0
    rows, columns = np.nonzero(strength > 2e-5)
    pixels = np.c_[columns, rows][np.argsort(-strength[rows, columns], kind="stable")]
    cells = (np.r_[taken, pixels] // np.sqrt(strength.size / CELLS)) @ (1, CELLS)
    first = np.unique(cells, return_index=True)[1] - len(taken)
    return pixels[first[first >= 0]].astype(float)


@lru_cache(96)
def grid_rays(lens: Lens, rows: int, columns: int) -> np.ndarray:
    return lens.rays(rows, columns).astype(np.float32)


def predict_warp(source: Lens, target: Lens, target_from_source: np.ndarray, inverse_range: np.ndarray) -> np.ndarray:
    """Where each cell of a coarse grid over the source should lie in the target, given a grid of inverse ranges."""
    columns, rows = shrunk((source.width, source.height), WARP_AREA)
    nearness = cv2.resize(inverse_range, (columns, rows))[..., None]
    points = grid_rays(source, rows, columns) @ target_from_source[:3, :3].T + nearness * target_from_source[:3, 3]
    return np.nan_to_num(target.project(points), nan=-1e4).clip(-1e4, 1e4).astype(np.float32)


def follow(
    source: Picture, target: Picture, pixels: np.ndarray, warp: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Where `pixels` of the source are in the target, and which of them were found.

    A `warp` first redraws the target as the source should see it. Lucas-Kanade is then left with a small shift,
    however much the lenses or the motion bend the patch.
    """
    seen = target.grey
    if warp is not None:
        warp = cv2.resize(warp, source.size)
        seen = bilinear(seen, warp)
    before, after, start = _detail(source.grey), _detail(seen), pixels.astype(np.float32)
    found, converged, _ = cv2.calcOpticalFlowPyrLK(
        before, after, start, start.copy(), winSize=(13, 13), maxLevel=4 if warp is None else 3, minEigThreshold=1e-5
    )
    alike = np.einsum("ij,ij->i", _patches(before, start), _patches(after, found)) > SAME_PATCH
    alike &= (found >= 0).all(1) & (found <= np.subtract(source.size, 1)).all(1)
    if warp is not None:
        found = bilinear(warp, found)
    inside = (found > 3).all(1) & (found < np.subtract(target.size, 4)).all(1)
    lit = nearest(target.footprint, found, target.size, 0) > 0
    return found.astype(float), (converged[:, 0] > 0) & alike & inside & lit


def _detail(grey: np.ndarray) -> np.ndarray:
    """The picture less most of its local mean, so that exposure and vignetting do not read as motion."""
    return cv2.addWeighted(grey, 1.0, cv2.blur(grey, (31, 31)), -0.8, 102)


def _patches(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    values = bilinear(image, pixels[:, None] + PATCH).astype(np.float32)
    return normalised(values - values.mean(1, keepdims=True))
