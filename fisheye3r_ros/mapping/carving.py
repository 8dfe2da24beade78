"""Judging a keyframe's points by the views around it, of any camera and any lap."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.mapping.features import grid_rays
from fisheye3r_ros.mapping.scan import Scan
from fisheye3r_ros.mapping.view import cells_of, looked_up

THROUGH = 0.03  # share of the range by which a view must see past a point
SAME = 0.06  # and by which a point may lie behind what the view sees, and still be that surface
# A view is weighed by the size of its cells at the point, over the size of the cell that the point came from.
FINER = 0.75  # it shows the surface better, and its own points stand for this one
PEER = 2  # its word alone removes the point
COARSEST = 5  # it takes two such views; one that is coarser still may have missed the thing altogether
SAMPLE, WORTH_ASKING = 256, 0.02  # a view is asked about all points if it sees that share of a sample
BALLAST = 0.2  # share of removed points that it is cheaper to carry along than to take out


@dataclass(frozen=True, eq=False)
class Witness:
    """A scan as far as it says where space is empty."""

    stamp: int
    lens: Lens
    rig_from_camera: np.ndarray
    clearance: np.ndarray  # the least range around each cell of a coarser grid; zero where unknown
    cell_angle: float
    checked: bool

    @staticmethod
    def of(scan: Scan) -> Witness:
        least = cv2.erode(np.fmin(scan.ranges, np.inf), np.ones((3, 3), np.uint8))
        least[np.isnan(scan.ranges)] = 0
        clearance = cv2.resize(least, (least.shape[1] // 2, least.shape[0] // 2), interpolation=cv2.INTER_NEAREST_EXACT)
        return Witness(scan.stamp, scan.lens, scan.rig_from_camera, clearance, scan.cell_angle, scan.checked)

    @property
    def points(self) -> np.ndarray:
        """A few of them, in the camera's frame."""
        ranges = self.clearance[::4, ::4]
        return (grid_rays(self.lens, *self.clearance.shape)[::4, ::4] * ranges[..., None])[ranges > 0]

    def judge(self, planes: np.ndarray, camera_from_points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For columns of x, y, z, 1 and cell size: which it sees, which it sees through, and how coarsely."""
        local, count = camera_from_points[:3].astype(np.float32) @ planes[:4], planes.shape[1]
        distances = np.sqrt(np.einsum("ij,ij->j", local, local))
        cells = np.zeros((2, count // 256 + 1, 256), np.float32)  # OpenCV wants an image of them
        cells.reshape(2, -1)[:, :count] = cells_of(local.T, self.lens, self.clearance.shape)
        clearance = looked_up(self.clearance, cells).ravel()[:count]
        coarseness = distances / planes[4] * (self.cell_angle / float(np.linalg.norm(camera_from_points[:3, 0])))
        seen = (distances < (1 + SAME) * clearance) & (coarseness < COARSEST)
        return seen, seen & (distances < (1 - THROUGH) * clearance), coarseness


def surviving(
    points: np.ndarray, cell_sizes: np.ndarray, views: Iterable[tuple[Witness, np.ndarray, bool]]
) -> np.ndarray:
    """The indices of the points that no view sees through or shows better.

    Each view comes with the way into its frame, and with whether it is recent enough for its empty space to count.
    """
    planes = np.array([*points.T, np.ones(len(points)), cell_sizes], np.float32)
    index, doubted, gone = np.arange(len(points)), np.zeros(len(points), bool), np.zeros(len(points), bool)
    for witness, camera_from_points, recent in views:
        sample = np.s_[:: 1 + len(index) // SAMPLE]
        in_sight = witness.judge(planes[:, sample], camera_from_points)[0] & ~gone[sample]
        if np.count_nonzero(in_sight) > WORTH_ASKING * len(in_sight):
            seen, through, coarseness = witness.judge(planes, camera_from_points)
            gone |= seen & ~through & (coarseness < FINER)
            if recent:
                gone |= through & (doubted | (coarseness < PEER))
                doubted |= through
            if np.count_nonzero(gone) > BALLAST * len(gone):
                keep = np.flatnonzero(~gone)
                planes, index, doubted, gone = planes.take(keep, 1), index[keep], doubted[keep], gone[keep]
    return index[~gone]
