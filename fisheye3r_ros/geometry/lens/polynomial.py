"""Lenses whose distortion is a polynomial."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyval

from fisheye3r_ros.geometry.lens.base import Lens
from fisheye3r_ros.geometry.transforms import normalised


def tangential(x: np.ndarray, y: np.ndarray, p1: float, p2: float) -> tuple[np.ndarray, np.ndarray]:
    return 2 * p1 * x * y + p2 * (3 * x * x + y * y), 2 * p2 * x * y + p1 * (x * x + 3 * y * y)


def _rising_part(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A distortion curve up to where it folds back, past which it means nothing."""
    end = 1 + int(np.argmin(np.append(np.diff(y) > 0, False)))
    return x[:end], y[:end]


@dataclass(frozen=True)
class Pinhole(Lens):
    """Radial-tangential distortion: (k1, k2, p1, p2, k3), and (k4, k5, k6) for the rational form."""

    model = "plumb_bob"

    @cached_property
    def _terms(self) -> np.ndarray:
        return np.array(self.terms(8), float)

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        radius = np.tan(np.linspace(0, np.radians(88), 4096))
        return _rising_part(radius, radius * self._radial(radius**2))

    def _radial(self, r2: np.ndarray) -> np.ndarray:
        k1, k2, _, _, k3, k4, k5, k6 = self._terms
        return polyval(r2, [1, k1, k2, k3]) / polyval(r2, [1, k4, k5, k6])

    def _to_plane(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, z = points[..., 0], points[..., 1], points[..., 2]
        z = np.where(np.hypot(x, y) < self._curve[0][-1] * z, z, np.nan)
        x, y = x / z, y / z
        if not any(self.distortion):
            return x, y
        gain, (dx, dy) = self._radial(x * x + y * y), tangential(x, y, *self._terms[2:4])
        return gain * x + dx, gain * y + dy

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        ideal_x, ideal_y = x, y
        if any(self.distortion):
            # The radial part is read off its curve; the small tangential part settles by iteration.
            dx = dy = np.zeros_like(x)
            for _ in range(6 if self._terms[2:4].any() else 1):
                seen = np.hypot(x - dx, y - dy) + 1e-12
                gain = np.interp(seen, self._curve[1], self._curve[0], right=np.nan) / seen
                ideal_x, ideal_y = gain * (x - dx), gain * (y - dy)
                dx, dy = tangential(ideal_x, ideal_y, *self._terms[2:4])
        return normalised(np.stack([ideal_x, ideal_y, np.ones_like(ideal_x)], -1))


@dataclass(frozen=True)
class KannalaBrandt(Lens):
    """radius = t (1 + k1 t^2 + ... + k4 t^8) for the angle t off the axis, which may pass 90 degrees."""

    model = "equidistant"

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        angle = np.linspace(0, np.pi, 4096)
        return _rising_part(angle, self._radius(angle))

    def _radius(self, angle: np.ndarray) -> np.ndarray:
        return angle * polyval(angle * angle, np.array([1, *self.distortion], angle.dtype))

    def _to_plane(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, z = points[..., 0], points[..., 1], points[..., 2]
        aside = np.sqrt(x * x + y * y) + 1e-12
        angle = np.arctan2(aside, z)
        gain = np.where(angle < self._curve[0][-1], self._radius(angle) / aside, np.nan)
        return gain * x, gain * y

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        radius = np.sqrt(x * x + y * y) + 1e-12
        angle = np.interp(radius, self._curve[1], self._curve[0], right=np.nan)
        gain = np.sin(angle) / radius
        return np.stack([gain * x, gain * y, np.cos(angle)], -1)


@dataclass(frozen=True)
class Fisheye624(Lens):
    """Project Aria's lens: six Kannala-Brandt terms (k0 to k5), two tangential (p0, p1), four thin-prism (s0 to s3)."""

    model = "fisheye624"

    @cached_property
    def _radial(self) -> KannalaBrandt:
        return KannalaBrandt(1, 1, 1, 1, 0, 0, self.distortion[:6])

    def _shift(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p0, p1, s0, s1, s2, s3 = self.terms(12)[6:]
        r2, (dx, dy) = x * x + y * y, tangential(x, y, p1, p0)  # the reverse of OpenCV's order
        return dx + r2 * (s0 + s1 * r2), dy + r2 * (s2 + s3 * r2)

    def _to_plane(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = self._radial._to_plane(points)
        dx, dy = self._shift(x, y)
        return x + dx, y + dy

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        ideal_x, ideal_y = x, y
        with np.errstate(over="ignore", invalid="ignore"):  # far outside the image it runs away
            for _ in range(5):
                dx, dy = self._shift(ideal_x, ideal_y)
                ideal_x, ideal_y = x - dx, y - dy
            return self._radial._from_plane(ideal_x, ideal_y)
