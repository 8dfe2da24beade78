"""Dense depth for a picture: sharpened against other pictures, and kept only where they agree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from fisheye3r_ros.geometry.grids import bilinear, nearest, resized, to_grid
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.transforms import invert, length, transform
from fisheye3r_ros.mapping.features import grid_rays
from fisheye3r_ros.mapping.surface import Surface

SWEEPS = ((0.5, 13), (0.12, 7))  # reach in log range, and steps
AGREEMENT = 0.04  # in log range
STEEPEST = 0.08  # change of log range per cell; more is the slope that a network draws between two surfaces
FLATTEST = 0.25  # deviation of log range
FITTING = 0.08  # a misfit at which the tracks bear out even a flat prediction
FURTHEST = 12  # times the picture's median range


@dataclass(frozen=True, eq=False)
class View:
    surface: Surface
    lens: Lens
    map_from_camera: np.ndarray

    @property
    def rays(self) -> np.ndarray:
        return grid_rays(self.lens, *self.surface.valid.shape)

    def motion_to(self, map_from_other: np.ndarray) -> np.ndarray:
        return (invert(map_from_other) @ self.map_from_camera).astype(np.float32)


def sharpened(view: View, others: Sequence[View]) -> View:
    """Slide each part of the surface along its rays to where the other pictures look the same."""
    if not others:
        return view
    own, textures = _texture(view.surface), [_texture(other.surface) for other in others]
    nearness = view.surface.inverse_range
    for reach, steps in SWEEPS:
        shifts = np.linspace(-reach, reach, steps, dtype=np.float32)
        costs = np.zeros((steps, *own.shape), np.float32)
        for other, texture in zip(others, textures, strict=True):
            far, middle, near = (_warp(view, other, nearness * np.exp(shift)) for shift in shifts[[0, steps // 2, -1]])
            in_view = other.lens.resized(*texture.shape[::-1]).contains
            seen = (in_view(far) & in_view(near)).astype(np.float32)
            for cost, shift in zip(costs, shifts.tolist(), strict=True):
                share = np.expm1(shift) / np.expm1(np.copysign(reach, shift))
                where = cv2.addWeighted(middle, 1 - share, near if shift > 0 else far, share, 0)
                cv2.accumulateProduct(cv2.min(cv2.absdiff(own, bilinear(texture, where)), 1.0), seen, cost)
        nearness = nearness * np.exp(_best_shift(costs / len(others), shifts, view.surface.valid))
    return replace(view, surface=replace(view.surface, inverse_range=nearness))


def confirmed(view: View, others: Sequence[View]) -> np.ndarray:
    """The view's ranges, NaN where they are sky, edges, too far to trust, or borne out by none of the `others`."""
    surface = view.surface
    steepness = cv2.morphologyEx(np.log(surface.inverse_range), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) / 2
    keep = surface.valid & (steepness < STEEPEST) & (surface.inverse_range * FURTHEST > surface.typical)
    keep &= np.isfinite(view.rays[..., 0]) & (not surface.refuted)
    keep &= surface.misfit < FITTING or _has_relief(view)
    if not others:  # a camera that has not moved: the network's word is all there is
        keep &= surface.confident
    else:
        points = view.rays[keep] / surface.inverse_range[keep, None]
        votes = np.zeros(len(points))
        for other in others:
            there = transform(view.motion_to(other.map_from_camera), points)
            theirs = np.where(other.surface.valid, other.surface.inverse_range, np.nan)
            ratio = length(there) * nearest(theirs, other.lens.project(there), other.surface.size)
            votes += np.abs(ratio - 1) < AGREEMENT
        keep[keep] = votes >= (2 if len(others) > 2 else 1)
    return np.where(keep, 1 / surface.inverse_range, np.float32(np.nan))


def seen_from(view: View, ranges: np.ndarray, map_from_camera: np.ndarray) -> np.ndarray:
    """The range image that the same camera gets of a view's points from a pose nearby."""
    points = transform(view.motion_to(map_from_camera), (view.rays * ranges[..., None])[np.isfinite(ranges)])
    pixels = view.lens.project(points)
    inside = view.lens.contains(pixels)
    columns, rows = np.rint(to_grid(pixels[inside], view.surface.size, ranges.shape)).astype(int).T
    nearness = np.zeros_like(ranges)
    where = rows.clip(0, ranges.shape[0] - 1), columns.clip(0, ranges.shape[1] - 1)
    np.maximum.at(nearness, where, 1 / length(points[inside]))
    closed = cv2.morphologyEx(nearness, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))  # coming closer opens cracks
    nearness = np.where(nearness > 0, nearness, closed)
    return 1 / np.where(nearness > 0, nearness, np.float32(np.nan))


def _has_relief(view: View) -> bool:
    """A sphere or a wall square to the camera is what a network says when it knows nothing."""
    usable = view.surface.valid & (view.rays[..., 2] > 0.1)
    logs = np.log(view.surface.predicted[usable])
    return bool(usable.any() and min(logs.std(), (logs - np.log(view.rays[usable, 2])).std()) > FLATTEST)


def _texture(surface: Surface) -> np.ndarray:
    """Brightness at unit local contrast."""
    grey = cv2.cvtColor(surface.colours, cv2.COLOR_RGB2GRAY).astype(np.float32)
    detail = cv2.GaussianBlur(grey, (0, 0), 0.6) - cv2.blur(grey, (9, 9))
    return detail / np.sqrt(cv2.blur(detail * detail, (9, 9)) + 4)


def _warp(view: View, other: View, nearness: np.ndarray) -> np.ndarray:
    """Each cell's place in the other view's grid. Projecting every second one is exact enough."""
    rows, columns = (side // 2 for side in nearness.shape)
    motion = view.motion_to(other.map_from_camera)
    points = grid_rays(view.lens, rows, columns) @ motion[:3, :3].T
    pixels = other.lens.project(points + resized(nearness, (rows, columns))[..., None] * motion[:3, 3])
    cells = to_grid(pixels.astype(np.float32), other.surface.size, other.surface.valid.shape)
    return resized(np.nan_to_num(cells, nan=-1e4), nearness.shape)


def _best_shift(costs: np.ndarray, shifts: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The cheapest shift of each cell. Where the pictures cannot tell, the cells around decide."""
    for cost, shift in zip(costs, shifts, strict=True):
        cost[:] = cv2.GaussianBlur(cost, (0, 0), 2.5) + 0.03 * abs(shift)
    best = costs.argmin(0).clip(1, len(shifts) - 2)
    before, lowest, after = (np.take_along_axis(costs, best[None] + step, 0)[0] for step in (-1, 0, 1))
    between = (0.5 * (before - after) / np.maximum(np.maximum(before, after) - lowest, 1e-6)).clip(-1, 1)
    found = shifts[best] + between * (shifts[1] - shifts[0])
    certainty = valid * np.maximum((costs.mean(0) - lowest) / (costs.mean(0) + 0.05) - 0.1, 0) ** 2
    sums = np.dstack([found * certainty, certainty]).astype(np.float32)
    wide = resized(cv2.GaussianBlur(cv2.pyrDown(cv2.pyrDown(sums)), (0, 0), 3), valid.shape)
    sums = cv2.GaussianBlur(sums, (0, 0), 1.5) + 0.1 * wide
    return cv2.medianBlur(sums[..., 0] / (sums[..., 1] + 2e-5), 5)
