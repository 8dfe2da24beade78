"""Keeping the part of a view's depth that other views bear out."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from fisheye3r_ros.geometry.transforms import length
from fisheye3r_ros.mapping.surface import RELIEF
from fisheye3r_ros.mapping.view import View, cells_of, looked_up

AGREEMENT = 0.04  # share of the range
RIG_AGREEMENT = 0.15  # the same where only a rig's short baselines have measured it
STEEPEST = 0.08  # change of log range per cell; more is the slope that a network draws between two surfaces
FLATTEST = 0.25  # deviation of log range
CLOSE_FIT = 0.12  # with the tracks, which a flat prediction needs where no motion has tested it
FURTHEST = 12  # times the picture's median range


def confirmed(view: View, others: Sequence[View], moved: bool) -> np.ndarray:
    """The view's ranges, averaged with those of the `others` that agree. NaN marks sky, edges and what is in doubt.

    Until the camera has `moved`, the network's word is all there is for what no other camera sees.
    """
    surface = view.surface
    agreeing, seeing, gap = np.zeros((3, *surface.valid.shape), np.float32)
    for other in others:
        points = view.points_in(other, surface.inverse_range)
        cells = cells_of(points, other.lens, other.surface.valid.shape)
        theirs = looked_up(other.surface.inverse_range * other.surface.valid, cells)
        excess = length(points) * theirs / surface.inverse_range - 1  # of our range over theirs
        agrees = np.abs(excess) < (AGREEMENT if moved else RIG_AGREEMENT)
        agreeing += agrees
        seeing += theirs > 0
        gap += np.where(agrees, excess, 0)
    keep = agreeing >= seeing.clip(1, 2 if len(others) > 2 else 1)
    if not moved:
        keep |= surface.confident & (seeing == 0)
    ranges = (1 - gap / (agreeing + 1)) / surface.inverse_range
    return np.where(keep & _plausible(view, RELIEF if moved else CLOSE_FIT), ranges, np.float32(np.nan))


def _plausible(view: View, flat_misfit: float) -> np.ndarray:
    surface = view.surface
    heights = np.abs(view.rays @ view.map_from_camera[2, :3].astype(np.float32)) / surface.inverse_range
    level = _steepness(np.fmax(heights, 1e-9)) < STEEPEST / 2  # far ground is steep in range, but not in height
    keep = (
        surface.valid
        & (level | (_steepness(surface.inverse_range) < STEEPEST))
        & (surface.inverse_range * FURTHEST > surface.typical)
    )
    sound = not surface.refuted and (surface.misfit < flat_misfit or _has_relief(view))  # tracks may bear out flatness
    return keep & np.isfinite(view.rays[..., 0]) & sound


def _steepness(values: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(np.log(values), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) / 2


def _has_relief(view: View) -> bool:
    """A sphere or a wall square to the camera is what a network says when it knows nothing."""
    usable = view.surface.valid & (view.rays[..., 2] > 0.1)
    logs = np.log(view.surface.predicted[usable])
    return bool(usable.any() and min(logs.std(), (logs - np.log(view.rays[usable, 2])).std()) > FLATTEST)
