"""Lenses that project through a sphere or an ellipsoid. `distortion` begins with the numbers that shape it.

Usenko, Demmel and Cremers, "The Double Sphere Camera Model", 2018, compare all three.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fisheye3r_ros.geometry.lens.base import Lens
from fisheye3r_ros.geometry.lens.polynomial import Pinhole
from fisheye3r_ros.geometry.transforms import length, normalised


def _root(square: np.ndarray) -> np.ndarray:
    return np.sqrt(np.where(square >= 0, square, np.nan))


def _from_behind(points: np.ndarray, xi: float) -> np.ndarray:
    """The directions of points on the unit sphere, seen from `xi` behind its centre. Its hidden side is NaN."""
    z, distance = points[..., 2], length(points)
    shifted = np.where(distance + xi * z > 0, z + xi * distance, np.nan)
    return np.stack([points[..., 0], points[..., 1], shifted], -1)


def _onto_sphere(rays: np.ndarray, xi: float) -> np.ndarray:
    """The inverse of `_from_behind`, for unit rays."""
    z = rays[..., 2]
    points = rays * (xi * z + _root(1 - xi * xi * (1 - z * z)))[..., None]
    points[..., 2] -= xi
    return points


@dataclass(frozen=True)
class Omni(Lens):
    """Mei's unified model: (xi, k1, k2, p1, p2)."""

    model = "omni"

    @property
    def focal(self) -> float:
        return self.fx / (1 + self.terms(1)[0])

    @cached_property
    def _behind(self) -> Lens:
        """The lens that looks at the sphere."""
        return Pinhole(1, 1, 1, 1, 0, 0, self.distortion[1:])

    def _to_plane(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._behind._to_plane(_from_behind(points, self.terms(1)[0]))

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _onto_sphere(self._behind._from_plane(x, y), self.terms(1)[0])


@dataclass(frozen=True)
class DoubleSphere(Omni):
    """(xi, alpha)."""

    model = "double_sphere"

    @cached_property
    def _behind(self) -> Lens:
        return ExtendedUnified(1, 1, 1, 1, 0, 0, (self.terms(2)[1], 1.0))


@dataclass(frozen=True)
class ExtendedUnified(Lens):
    """EUCM: (alpha, beta)."""

    model = "eucm"

    def _to_plane(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (alpha, beta), x, y, z = self.terms(2), points[..., 0], points[..., 1], points[..., 2]
        distance = np.sqrt(beta * (x * x + y * y) + z * z)
        limit = min(alpha, 1 - alpha) / max(alpha, 1 - alpha)
        divisor = np.where(z > -limit * distance, alpha * distance + (1 - alpha) * z, np.nan)
        return x / divisor, y / divisor

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        alpha, beta = self.terms(2)
        r2 = beta * (x * x + y * y)
        z = (1 - alpha * alpha * r2) / (alpha * _root(1 - (2 * alpha - 1) * r2) + 1 - alpha + 1e-30)
        return normalised(np.stack([x, y, z], -1))
