"""Matching two pictures by SIFT descriptors, for steps too large to follow."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from fisheye3r_ros.geometry.grids import resized
from fisheye3r_ros.geometry.transforms import normalised
from fisheye3r_ros.mapping.cameras import Picture
from fisheye3r_ros.mapping.features import CELLS

DISTINCT = 0.85  # the distance to the best match over that to the next


@dataclass(frozen=True, eq=False)
class Described:
    pixels: np.ndarray
    descriptors: np.ndarray  # bytes, since they are kept

    @staticmethod
    def of(picture: Picture) -> Described:
        mask = resized(picture.footprint, picture.grey.shape)
        keypoints, descriptors = cv2.SIFT.create(2000, contrastThreshold=0.015).detectAndCompute(picture.grey, mask)
        if not keypoints:
            return Described(np.empty((0, 2)), np.empty((0, 128), np.uint8))
        return Described(np.array([keypoint.pt for keypoint in keypoints]), descriptors.astype(np.uint8))


def recognise(source: Described, target: Described) -> tuple[np.ndarray, np.ndarray]:
    """Matching pixels of two pictures. Some will be wrong."""
    if min(len(source.pixels), len(target.pixels)) < 2:
        return np.empty((0, 2)), np.empty((0, 2))
    ours, theirs = (normalised(np.sqrt(side.descriptors, dtype=np.float32)) for side in (source, target))  # RootSIFT
    likeness, index = ours @ theirs.T, np.arange(len(ours))
    best = likeness.argmax(1)
    closest = likeness[index, best]
    mutual = likeness.max(0)[best] == closest
    likeness[index, best] = -1
    good = np.flatnonzero(mutual & (1 - closest < DISTINCT**2 * (1 - likeness.max(1))))
    good = good[:: 1 + len(good) // CELLS]
    return source.pixels[good], target.pixels[best[good]]
