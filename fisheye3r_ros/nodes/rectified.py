"""Depth as ROS's tools read it (REP 118): along the optical axis of an ideal pinhole, not along a fisheye's rays."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from fisheye3r_ros.geometry.lens import Lens, Pinhole
from fisheye3r_ros.mapping.results import DepthImage

FISHEYE_FIELD = np.radians(120)  # across the pinhole that stands in for a fisheye
SAME_SURFACE = 0.03  # the share by which interpolation may change a range


class Rectified(NamedTuple):
    lens: Pinhole
    depth: np.ndarray
    image: np.ndarray | None


def rectify(depth: DepthImage, lens: Lens) -> Rectified:
    """The view has the same optical frame, and as many pixels."""
    rows, columns = depth.range.shape
    lens = lens.resized(columns, rows)
    focal = max(rows, columns) / 2 / np.tan(FISHEYE_FIELD / 2) if lens.is_fisheye else lens.focal
    pinhole = Pinhole(columns, rows, focal, focal, lens.cx, lens.cy)
    rays = pinhole.rays()
    pixels = np.nan_to_num(lens.project(rays), nan=-2).astype(np.float32)
    ranges = depth.range.astype(np.float32)
    nearest, smooth = (
        cv2.remap(ranges, pixels, None, kind, borderValue=np.nan) for kind in (cv2.INTER_NEAREST, cv2.INTER_LINEAR)
    )
    # Interpolating across an edge would hang points in the air between two surfaces.
    ranges = np.where(np.abs(smooth - nearest) < SAME_SURFACE * nearest, smooth, nearest)
    image = None if depth.image is None else cv2.remap(depth.image, pixels, None, cv2.INTER_LINEAR)
    return Rectified(pinhole, (ranges * rays[..., 2]).astype(np.float32), image)
