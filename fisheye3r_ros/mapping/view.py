"""A surface with the lens and the pose that it was seen through."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from fisheye3r_ros.geometry.grids import resized
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.transforms import invert
from fisheye3r_ros.mapping.features import grid_rays
from fisheye3r_ros.mapping.surface import Surface

NOWHERE = -1e4  # a coordinate outside every grid


@dataclass(frozen=True, eq=False)
class View:
    surface: Surface
    lens: Lens
    map_from_camera: np.ndarray

    @property
    def rays(self) -> np.ndarray:
        return grid_rays(self.lens, *self.surface.valid.shape)

    def points_in(self, other: View, inverse_range: np.ndarray) -> np.ndarray:
        """The points of (..., rows, columns) inverse ranges in the other camera's frame, each divided by its range."""
        motion = (invert(other.map_from_camera) @ self.map_from_camera).astype(np.float32)
        turned = cv2.transform(grid_rays(self.lens, *inverse_range.shape[-2:]), motion[:3, :3])
        planes = [turned[..., axis] + inverse_range * motion[axis, 3] for axis in range(3)]
        return np.moveaxis(np.array(planes), 0, -1)  # lenses work on one axis at a time


def cells_of(points: np.ndarray, lens: Lens, shape: tuple[int, ...]) -> np.ndarray:
    """Where points lie in a grid of that shape over the lens's image."""
    return np.fmax(_grid_lens(lens, shape[0], shape[1]).project(points), NOWHERE, dtype=np.float32)


@lru_cache(64)
def _grid_lens(lens: Lens, rows: int, columns: int) -> Lens:
    return lens.resized(columns, rows)


def looked_up(grid: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The grid's values at (rows, columns, 2) cells, unblended, and zero outside it."""
    return cv2.remap(grid, cells, None, cv2.INTER_NEAREST)


def halved(grid: np.ndarray) -> np.ndarray:
    return resized(grid, (grid.shape[0] // 2, grid.shape[1] // 2))
