"""Fits that survive outliers. Sampling is seeded, so results repeat."""

from __future__ import annotations

import numpy as np

from fisheye3r_ros.geometry.transforms import compose, normalised

ROUGHLY = 0.087  # radians


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    return values[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]]


def _triples(count: int, tries: int) -> np.ndarray:
    return np.random.default_rng(0).integers(count, size=(tries, 3))


def _flattened(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Axes, as columns, whose first two lie in each triangle's plane, and its corners there as complex numbers."""
    sides = triangles[:, 1:] - triangles[:, :1]
    first, normal = normalised(sides[:, 0]), normalised(np.cross(sides[:, 0], sides[:, 1]))
    axes = np.stack([first, np.cross(normal, first), normal], -1)
    corners = (triangles - triangles.mean(1, keepdims=True)) @ axes
    return axes, corners[..., 0] + 1j * corners[..., 1]


def relative_poses(source: np.ndarray, target: np.ndarray, best: int = 3) -> tuple[np.ndarray, float]:
    """Likely `target_from_source` poses, in the source's units, from matched points whose ranges are only rough.

    Ranges propose a pose, and the directions in which the target sees the points judge it. Also returns the share of
    the points that roughly fit.
    """
    triples = _triples(len(source), 1500)
    (from_axes, before), (to_axes, after) = _flattened(source[triples]), _flattened(target[triples])
    # Within the triangles' planes, the best turn and scale are one complex number.
    gain = (before.conj() * after).sum(1) / ((abs(before) ** 2).sum(1) + 1e-30) + 1e-9
    turned = (to_axes[..., 0] + 1j * to_axes[..., 1]) * (abs(gain) / gain)[:, None]
    turns = np.stack([turned.real, turned.imag, to_axes[..., 2]], -1) @ from_axes.swapaxes(1, 2)
    shifts = target[triples].mean(1) / abs(gain)[:, None] - np.einsum("pij,pj->pi", turns, source[triples].mean(1))
    poses = compose(turns, shifts)[np.linalg.det(turns) > 0.99]  # a triple may hold one point twice
    if not len(poses):
        return poses, 0.0
    judges = slice(0, None, 1 + len(source) // 300)
    points = np.c_[source[judges], np.ones(len(source[judges]))].T.astype(np.float32)
    moved = (poses[:, :3].reshape(-1, 4).astype(np.float32) @ points).reshape(len(poses), 3, -1)
    along = np.einsum("pin,in->pn", moved, np.ascontiguousarray(normalised(target[judges]).T, np.float32))
    gaps = np.sqrt(np.abs(2 - 2 * along / np.sqrt(np.einsum("pin,pin->pn", moved, moved) + 1e-30)))
    chosen = np.argsort(np.minimum(gaps, np.float32(ROUGHLY)).sum(1))[:best]
    return poses[chosen], float((gaps[chosen] < ROUGHLY).mean(1).max())


def ground_plane(points: np.ndarray, up: np.ndarray, thickness: float) -> tuple[np.ndarray, float] | None:
    """The largest plane below the origin that faces roughly `up`: its normal, and the origin's height above it."""
    below = points[points @ up < 0]
    if len(below) < 100:
        return None
    a, b, c = below[_triples(len(below), 400)].swapaxes(0, 1)
    normals = normalised(np.cross(b - a, c - a))
    normals *= np.sign(normals @ up)[:, None]
    heights = below @ normals.T - np.einsum("ij,ij->i", a, normals)
    # Nothing lies under the ground, which tells it from a table or a bank.
    support = (np.abs(heights) < thickness).sum(0) - (heights < -3 * thickness).sum(0)
    support[normals @ up < np.cos(np.radians(55))] = 0
    if support.max() < 0.15 * len(below):
        return None
    plane = below[np.abs(heights[:, support.argmax()]) < thickness]
    normal = np.linalg.svd(plane - plane.mean(0), full_matrices=False)[2][-1]
    normal *= np.sign(normal @ up)
    return normal, -float(np.median(plane @ normal))
