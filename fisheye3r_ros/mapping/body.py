"""The part of a camera's image that shows its own vehicle."""

from __future__ import annotations

import cv2
import numpy as np

SIGHTINGS, SHARE = 3, 0.5  # a cell must have stayed put in that many steps, and in that share of all steps
ODDS = 3  # and that many times as often as it has changed
MEMORY = 200  # steps
GAP = 0.02  # of the image's diagonal; twice that may lie between parts of the body, and between it and the rim
SMALLEST = 0.003  # share of the image, for a part of the body and for a change of the mask


class Body:
    def __init__(self) -> None:
        self.mask: np.ndarray | None = None  # replaced and never changed, since the tracker's thread reads it
        self._counts: np.ndarray = np.zeros((4, 1, 1))

    def learn(self, stayed: np.ndarray, changed: np.ndarray, passed: np.ndarray, lit: np.ndarray) -> bool:
        """Count one step's evidence, on the grid of the image circle `lit`. Returns whether the mask has changed.

        A cell has `stayed` where the scene would have moved, or has `changed`, or plainly shows the scene `passed`.
        """
        self._counts = self._counts * (1 - 1 / MEMORY) + np.array([stayed, changed, passed, np.ones_like(stayed)])
        stayed, changed, passed, steps = self._counts
        known = np.zeros(lit.shape, bool) if self.mask is None else self.mask  # it outlasts a dark stretch
        fixed = (stayed > SIGHTINGS - 0.5) & (stayed > ODDS * changed) & (known | (stayed > SHARE * steps))
        scene = (passed > 1.5) & (passed > 0.15 * steps) & ~fixed
        mask = _outline(fixed, scene, lit) if fixed.any() else fixed
        if np.mean(mask != known) < SMALLEST:
            return False
        self.mask = mask
        return True


def _outline(fixed: np.ndarray, scene: np.ndarray, lit: np.ndarray) -> np.ndarray:
    """What stays put at the rim of the image, with the blank or glossy parts between it and the rim, and a margin."""
    gap = round(GAP * np.hypot(*lit.shape))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * gap + 1,) * 2)
    # The body reaches into the image from outside. A car that drives ahead at the same speed does not.
    count, parts = cv2.connectedComponents(cv2.dilate(fixed.view(np.uint8), disc))
    rim = cv2.erode(lit, disc, borderValue=(0,)) == 0
    large = np.bincount(parts[fixed], minlength=count) > SMALLEST * lit.size
    fixed = fixed & (large & (np.bincount(parts[rim], minlength=count) > 0))[parts.astype(int)]

    # Unrolled, each row is a spoke from the middle of the image outwards.
    centre, radius = (lit.shape[1] / 2 - 0.5, lit.shape[0] / 2 - 0.5), float(np.hypot(*lit.shape) / 2)
    layers = np.dstack([fixed, scene]).astype(np.uint8)
    spokes = cv2.warpPolar(layers, (round(radius), 720), centre, radius, cv2.WARP_FILL_OUTLIERS)
    scene_beyond = np.cumsum(spokes[:, ::-1, 1], 1)[:, ::-1] > 2
    covered = np.maximum.accumulate(spokes[..., 0] * ~scene_beyond, 1)
    filled = cv2.warpPolar(covered, lit.shape[::-1], centre, radius, cv2.WARP_FILL_OUTLIERS | cv2.WARP_INVERSE_MAP)
    return cv2.dilate(cv2.morphologyEx(filled | fixed, cv2.MORPH_CLOSE, disc), np.ones((5, 5), np.uint8)) > 0
