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
        turned = motion[:3, :3] @ _ray_planes(self.lens, *inverse_range.shape[-2:])
        planes = np.multiply.outer(motion[:3, 3], inverse_range.astype(np.float32, copy=False))
        for axis in range(3):
            planes[axis] += turned[axis].reshape(inverse_range.shape[-2:])
        return np.moveaxis(planes, 0, -1)  # lenses work on one axis at a time


@lru_cache(32)
def _ray_planes(lens: Lens, rows: int, columns: int) -> np.ndarray:
    return grid_rays(lens, rows, columns).reshape(-1, 3).T.copy()


def cells_of(points: np.ndarray, lens: Lens, shape: tuple[int, ...]) -> np.ndarray:
    """(2, ...): the columns and rows at which points lie in a grid of that shape over the lens's image."""
    cells = np.array(_grid_lens(lens, shape[0], shape[1]).coordinates(points), np.float32, order="C")
    if cells.size:
        cv2.patchNaNs(cells.reshape(2, -1), NOWHERE)
    return cells


@lru_cache(64)
def _grid_lens(lens: Lens, rows: int, columns: int) -> Lens:
    return lens.resized(columns, rows)


def looked_up(grid: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The grid's values at (2, rows, columns) cells, unblended, and zero outside it."""
    return cv2.remap(grid, cells[0], cells[1], cv2.INTER_NEAREST)


def blended(grid: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The same between the cells too, and the nearest value outside it."""
    return cv2.remap(grid, cells[0], cells[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def halved(grid: np.ndarray) -> np.ndarray:
    return resized(grid, (grid.shape[0] // 2, grid.shape[1] // 2))
