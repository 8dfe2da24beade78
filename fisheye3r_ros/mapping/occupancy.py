"""Where a robot can drive: free space cast along the views' rays, and obstacles from a band above the ground."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from fisheye3r_ros.geometry.transforms import length, transform

UNKNOWN, FREE, OCCUPIED = -1, 0, 100
MAX_CELLS = 2**27  # a larger area gets larger cells
SUPPORT = 3  # points in a cell and its eight neighbours that make an obstacle
TRODDEN_SUPPORT = 40  # the same where the rig itself has been
LONGEST_STEP = 5  # metres


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    cells: np.ndarray  # int8; rows run along y and columns along x
    resolution: float  # metres
    origin: tuple[float, float, float]  # the corner of cell (0, 0), at the height of the ground


@dataclass(frozen=True, eq=False)
class Sweep:
    """One keyframe's share of a grid, as points in its rig's frame."""

    foot: np.ndarray  # on the ground beneath the rig
    radius: float  # metres that the rig takes up around it
    fans: list[np.ndarray]  # each camera's outline of free space
    obstacles: np.ndarray

    def __len__(self) -> int:
        return len(self.obstacles)


def draw_grid(
    sweeps: Iterable[tuple[Sweep, np.ndarray]], least: np.ndarray, most: np.ndarray, resolution: float
) -> OccupancyGrid:
    """The known part of the area between two corners. The sweeps come oldest first, each with its map_from_rig."""
    while np.prod((most - least) / resolution) > MAX_CELLS:
        resolution *= 2
    corner = np.floor(least / resolution)
    columns, rows = (np.ceil(most / resolution) - corner).astype(int)
    free, hits, trodden = np.zeros((3, rows, columns), np.uint8)
    levels, before = [], None

    def cells(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
        return (np.floor(transform(pose, points)[..., :2] / resolution) - corner).astype(np.int32)

    for sweep, pose in sweeps:
        levels.append(transform(pose, sweep.foot)[2])
        here = cells(sweep.foot, pose)
        start = before if before is not None and length(1.0 * here - before) * resolution < LONGEST_STEP else here
        cv2.line(trodden, start.tolist(), here.tolist(), (1,), 1 + round(2 * sweep.radius / resolution))
        before = here
        for fan in sweep.fans:
            cv2.fillPoly(free, [cells(fan, pose)], (1,))
        x, y = cells(sweep.obstacles, pose).T.astype(int)
        struck, counts = np.unique(
            (y * columns + x)[(x >= 0) & (x < columns) & (y >= 0) & (y < rows)], return_counts=True
        )
        hits.ravel()[struck] = np.minimum(hits.ravel()[struck] + counts, TRODDEN_SUPPORT)

    free |= trodden
    left, top, width, height = cv2.boundingRect(cv2.max(free, hits))
    known = np.s_[top : top + max(height, 1), left : left + max(width, 1)]
    grid = free[known].astype(np.int8) + np.int8(UNKNOWN)
    support = cv2.boxFilter(hits[known], -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
    grid[(hits[known] > 0) & (support >= np.array([SUPPORT, TRODDEN_SUPPORT], np.uint8)[trodden[known]])] = OCCUPIED
    x, y = np.add(corner, (left, top)) * resolution
    return OccupancyGrid(grid, resolution, (float(x), float(y), float(np.median(levels))))
