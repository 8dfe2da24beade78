"""Sharpening the network's depth: each part of a surface slides along its rays to where other pictures look alike."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from fisheye3r_ros.geometry.grids import resized
from fisheye3r_ros.mapping.surface import Surface
from fisheye3r_ros.mapping.view import View, blended, cells_of, halved, looked_up

# Shifts of log range: wide on a grid of half the size, and then narrow on the whole one.
WIDE = np.linspace(-0.6, 0.6, 21, dtype=np.float32)
NARROW = np.linspace(-0.06, 0.06, 5, dtype=np.float32)
CONTRAST = 40  # grey levels of a texture's deviation, and the most that a mismatch costs
STEP, JUMP = 14, 60  # what neighbours pay for shifts that are one apart, or more
DOUBT = 3  # the cost of leaving the network's range by a factor of e
BEST_SHARE = 0.35  # the extra say of the picture that fits best, since the others may have something in the way


def sharpened(view: View, others: Sequence[View]) -> np.ndarray:
    """The view's inverse ranges. Shifts are smooth, so where the pictures cannot tell, the network's shape stays."""
    nearness = view.surface.inverse_range
    if not others:
        return nearness
    costs = _costs(view, others, halved(nearness), WIDE)
    costs = (costs + DOUBT * np.abs(WIDE)[:, None, None]).round().astype(np.int16)
    costs = _along_columns(costs) + _along_columns(costs.swapaxes(1, 2)).swapaxes(1, 2)
    nearness = nearness * np.exp(resized(cv2.medianBlur(_cheapest(costs, WIDE), 3), nearness.shape))

    costs = np.array([cv2.GaussianBlur(halved(cost), (0, 0), 1.4) for cost in _costs(view, others, nearness, NARROW)])
    costs += 0.4 * (NARROW[:, None, None] / NARROW[-1]) ** 2
    return nearness * np.exp(resized(cv2.medianBlur(_cheapest(costs, NARROW), 3), nearness.shape))


def _costs(view: View, others: Sequence[View], nearness: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """(shifts, rows, columns): how unlike the other pictures each cell looks. Zero where none of them sees it."""
    coarse, shape = nearness.shape != view.surface.valid.shape, (len(shifts), *nearness.shape)
    own, usable = _texture(view.surface, coarse)
    own = np.tile(own, (len(shifts), 1))  # OpenCV takes all shifts at once, as one tall image
    # Only a few shifts are projected; the places of the others lie on the lines between them.
    knots = np.linspace(shifts[0], shifts[-1], 2 + len(shifts) // 6, dtype=np.float32)
    shares = np.array([np.interp(np.exp(shifts), np.exp(knots), row) for row in np.eye(len(knots))], np.float32).T
    trials = nearness * np.exp(knots)[:, None, None]
    total, best, count = np.zeros(shape, np.uint8), np.full(shape, 255, np.uint8), np.zeros(shape[1:], np.float32)
    for other in others:
        texture, theirs = _texture(other.surface, coarse)
        cells = shares @ cells_of(view.points_in(other, trials), other.lens, texture.shape).reshape(2, len(knots), -1)
        seen = usable & looked_up(theirs, cells[:, len(shifts) // 2].reshape(2, *nearness.shape))
        found = blended(texture, cells.reshape(2, *own.shape))
        cost = cv2.blur(cv2.min(cv2.absdiff(found, own), CONTRAST), (3, 3)).reshape(shape)
        total += cost & seen
        count += seen > 0
        np.minimum(best, cost | ~seen, out=best)
    mean_share = (1 - BEST_SHARE) / np.sqrt(np.maximum(count, 1) * len(others))
    return total * mean_share + best * (np.minimum(count, 1) * BEST_SHARE)


def _along_columns(costs: np.ndarray) -> np.ndarray:
    """The costs of the cheapest ways down and up to each cell: semi-global matching (Hirschmueller, 2008)."""
    paths = np.concatenate([costs, costs[:, ::-1]], 2).swapaxes(0, 1).copy()
    for row in range(1, len(paths)):
        arrival = np.minimum(paths[row - 1] - paths[row - 1].min(0), JUMP)
        stepped = arrival + STEP
        np.minimum(arrival[1:], stepped[:-1], out=arrival[1:])
        np.minimum(arrival[:-1], stepped[1:], out=arrival[:-1])
        paths[row] += arrival
    down, up = np.split(paths.swapaxes(0, 1), 2, 2)
    return down + up[:, ::-1]


def _cheapest(costs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The best shift of each cell, between the steps too."""
    best = costs.argmin(0).clip(1, len(shifts) - 2)
    before, lowest, after = np.take_along_axis(costs, np.array([best - 1, best, best + 1]), 0).astype(np.float32)
    between = (0.5 * (before - after) / np.maximum(before + after - 2 * lowest, 1e-6)).clip(-1, 1)
    return shifts[best] + between * (shifts[1] - shifts[0])


@lru_cache(64)
def _texture(surface: Surface, coarse: bool) -> tuple[np.ndarray, np.ndarray]:
    """Brightness at one local contrast, and a mask that is 255 where the surface is valid."""
    grey, valid = cv2.cvtColor(surface.colours, cv2.COLOR_RGB2GRAY).astype(np.float32), surface.valid.view(np.uint8)
    grey, valid, window = (halved(grey), halved(valid), (5, 5)) if coarse else (grey, valid, (9, 9))
    detail = grey - cv2.blur(grey, window)
    texture = 128 + CONTRAST * detail / np.sqrt(cv2.blur(detail * detail, window) + 4)
    return texture.clip(0, 255).astype(np.uint8), valid * np.uint8(255)
