"""Approximates a surface by a few primitives: the one that fits worst is cut in two, again and again."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from fisheye3r_ros.training.scenes.layout import BOX, CYLINDER, ELLIPSOID, ROUNDED, WHEEL

SHAPES = np.array([BOX, ROUNDED, CYLINDER, WHEEL, (1e-4, 1, 1), ELLIPSOID])
LEAST_POINTS = 8
_ON_CUBE = np.array([p for p in np.ndindex(5, 5, 5) if 0 in p or 4 in p]) / 2 - 1


class _Part(NamedTuple):
    error: float
    members: np.ndarray
    axes: np.ndarray  # in columns
    centre: np.ndarray
    half: np.ndarray
    shape: np.ndarray


def _onto_shapes(unit: np.ndarray) -> np.ndarray:
    """(SHAPES, points, 3): points of the unit cube, drawn towards its centre until they are in each shape."""
    return np.asarray(unit / np.sqrt(SHAPES @ (unit * unit).T).clip(1)[..., None])


def _enclose(surface: KDTree, members: np.ndarray, spacing: float) -> _Part:
    """The best primitive around some points: it shows little where nothing is, and leaves little out."""
    points = surface.data[members]
    principal = np.linalg.eigh(np.cov(points.T))[1]
    principal[:, 0] *= np.linalg.det(principal)
    volumes = [(np.ptp(points @ axes, axis=0) + spacing).prod() for axes in (np.eye(3), principal)]
    axes = principal if volumes[1] < 0.8 * volumes[0] else np.eye(3)
    local = points @ axes
    middle, half = (local.min(0) + local.max(0)) / 2, np.ptp(local, axis=0) / 2 + 0.1 * spacing
    shown = surface.query((_onto_shapes(_ON_CUBE) * half + middle) @ axes.T, eps=0.5)[0]
    unit = (local[:: 1 + len(local) // 200] - middle) / half
    missed = np.linalg.norm((_onto_shapes(unit) - unit) * half, axis=-1)
    errors = (shown - spacing).clip(0).mean(1) + 2 * missed.mean(1)
    area = half @ np.roll(half, 1)
    return _Part(errors.min() * area, members, axes, axes @ middle, half, SHAPES[errors.argmin()])


def _halves(points: np.ndarray, part: _Part, spacing: float) -> list[np.ndarray]:
    """The part's members on either side of the cut that leaves the smallest two boxes, nearest the middle."""
    local, cuts = points[part.members] @ part.axes, []
    for order in local.argsort(0).T:
        before, after = (
            (np.maximum.accumulate(run) - np.minimum.accumulate(run) + spacing).prod(1)
            for run in (local[order], local[order[::-1]])
        )
        volumes = (before[:-1] + after[-2::-1]) * (1 + 0.05 * np.linspace(-1, 1, len(order) - 1) ** 2)
        cut = LEAST_POINTS + volumes[LEAST_POINTS - 1 : 1 - LEAST_POINTS].argmin()
        cuts.append((volumes[cut - 1], np.split(part.members[order], [cut])))
    return min(cuts, key=lambda cut: cut[0])[1]


def fit(points: np.ndarray, colours: np.ndarray, materials: np.ndarray, count: int) -> np.ndarray:
    """At most `count` rows of centre, size, yaw-pitch-roll, shape and colour, for points spread evenly on a surface."""
    surface = KDTree(points)
    spacing = 1.5 * float(np.median(surface.query(points[::20], 2)[0][:, 1]))
    shares = np.bincount(materials)
    main = [label for label in np.argsort(-shares)[: max(1, count // 4)] if shares[label] > 0.01 * len(points)]
    parts = [_enclose(surface, np.flatnonzero(materials == label), spacing) for label in main]
    while len(parts) < count:
        parts.sort(key=lambda part: part.error * (len(part.members) >= 2 * LEAST_POINTS))
        worst = parts[-1]
        if len(worst.members) < 2 * LEAST_POINTS or worst.error < 1e-5 * np.ptp(points, axis=0).max() ** 3:
            break
        parts[-1:] = [_enclose(surface, members, spacing) for members in _halves(points, worst, spacing)]
    turns = Rotation.from_matrix([part.axes for part in parts]).as_euler("ZYX")
    rows = [
        (part.centre, 2 * part.half, turn, part.shape, np.median(colours[part.members], 0))
        for part, turn in zip(parts, turns, strict=True)
    ]
    return np.reshape(rows, (len(parts), -1))
