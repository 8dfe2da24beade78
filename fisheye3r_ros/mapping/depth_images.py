"""Depth for any placed frame, from the scans of the keyframes around it."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable, Iterator
from functools import lru_cache

import cv2
import numpy as np

from fisheye3r_ros.mapping.results import DepthImage, Placement
from fisheye3r_ros.mapping.survey import Survey

SOURCES = 4  # scans that make one image; each fills the holes of those nearer in time
SOUGHT = 12  # keyframes on either side among which they are sought
BEHIND = 1.15  # times the least range around a hole


def depth_images(survey: Survey, placements: Iterable[Placement], segment: int) -> Iterator[DepthImage]:
    """The placements come in time order, so that each keyframe is read once."""
    instants = [keyframe for keyframe in survey.poses if keyframe >= 0]
    scans_of = lru_cache(2 * SOUGHT)(survey.scans)
    for placement in placements:
        here = bisect(instants, placement.stamp)
        around = sorted(instants[max(here - SOUGHT, 0) : here + SOUGHT], key=lambda other: abs(other - placement.stamp))
        sources = ((other, scan) for other in around for scan in scans_of(other) if scan.camera == placement.camera)
        ranges, image = None, None
        for _, (keyframe, scan) in zip(range(SOURCES), sources, strict=False):
            if scan.stamp == placement.stamp:
                ranges, image = scan.ranges * np.float32(survey.scale(keyframe)), scan.colours
            else:
                motion = np.linalg.solve(placement.map_from_camera, survey.poses[keyframe] @ scan.rig_from_camera)
                ranges = scan.seen_from(motion) if ranges is None else _filled(ranges, scan.seen_from(motion))
        if ranges is not None:
            ranges = survey.masked(placement.camera, _patched(ranges))
            yield DepthImage(placement.camera, placement.stamp, segment, ranges, image)


def _filled(ranges: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """Holes gather along outlines, where another view shows what lies behind. So nothing is filled in from far back."""
    nearest = cv2.erode(np.fmin(ranges, np.inf), np.ones((13, 13), np.uint8))
    return np.where(np.isnan(ranges) & (spare / BEHIND < nearest), spare, ranges)


def _patched(ranges: np.ndarray) -> np.ndarray:
    """With the pinholes in smooth surfaces closed."""
    known, window = np.isfinite(ranges), np.ones((5, 5), np.uint8)
    nearest, furthest = cv2.erode(np.fmin(ranges, np.inf), window), cv2.dilate(np.fmax(ranges, 0), window)
    enclosed = cv2.morphologyEx(known.view(np.uint8), cv2.MORPH_CLOSE, window) > 0
    return np.where(~known & enclosed & (furthest / BEHIND < nearest), (nearest + furthest) / 2, ranges)
