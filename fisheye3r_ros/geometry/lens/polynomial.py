"""Lenses whose distortion is a polynomial."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fisheye3r_ros.geometry.lens.base import Lens
from fisheye3r_ros.geometry.transforms import normalised


def tangential(x: np.ndarray, y: np.ndarray, p1: float, p2: float) -> tuple[np.ndarray, np.ndarray]:
    return 2 * p1 * x * y + p2 * (3 * x * x + y * y), 2 * p2 * x * y + p1 * (x * x + 3 * y * y)


def _polynomial(x: np.ndarray, terms: Sequence[float]) -> np.ndarray:
    """1 + a x + b x^2 + ..., in the precision of x."""
    result = np.zeros_like(x)
    for term in reversed(terms):
        result += float(term)
        result *= x
    result += 1
    return result


class _Curve:
    """An image radius for each angle off the axis, up to where it folds back, past which it means nothing."""

    STEPS = 4096

    def __init__(self, radius: Callable[[np.ndarray], np.ndarray], widest: float) -> None:
        angles = np.linspace(0, widest, self.STEPS)
        radii = radius(angles)
        end = int(np.argmin(np.append(np.diff(radii) > 0, False)))
        self.widest = float(angles[end])
        self._samples = np.arctan(radii[: end + 1]), angles[: end + 1]

    @cached_property
    def _table(self) -> tuple[float, np.ndarray, np.ndarray]:
        """Evenly spaced in the radius's arctangent, so that it needs no search however far the radius runs."""
        last = self._samples[0][-1] + 1e-12
        angles = np.append(np.interp(np.linspace(0, last, self.STEPS), *self._samples), np.nan)
        return (self.STEPS - 1) / last, angles, np.diff(angles)

    def angle(self, radius: np.ndarray) -> np.ndarray:
        density, angles, steps = self._table
        place = np.fmin(np.arctan(radius) * density, self.STEPS - 1)
        index = place.astype(np.intp)
        return angles.take(index) + (place - index) * steps.take(index)


@dataclass(frozen=True)
class Pinhole(Lens):
    """Radial-tangential distortion: (k1, k2, p1, p2, k3), and (k4, k5, k6) for the rational form."""

    model = "plumb_bob"

    @cached_property
    def _curve(self) -> _Curve:
        return _Curve(lambda angle: np.tan(angle) * self._radial(np.tan(angle) ** 2), np.radians(88))

    def _radial(self, r2: np.ndarray) -> np.ndarray:
        k1, k2, _, _, k3, *below = self.terms(8)
        gain = _polynomial(r2, (k1, k2, k3))
        return gain / _polynomial(r2, below) if any(below) else gain

    def _to_plane(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, z = points[..., 0], points[..., 1], points[..., 2]
        z = np.where(np.sqrt(x * x + y * y) < math.tan(self._curve.widest) * z, z, np.nan)
        x, y = x / z, y / z
        if not any(self.distortion):
            return x, y
        gain, (dx, dy) = self._radial(x * x + y * y), tangential(x, y, *map(float, self.terms(4)[2:4]))
        return gain * x + dx, gain * y + dy

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        ideal_x, ideal_y, skew = x, y, self.terms(4)[2:4]
        if any(self.distortion):
            # The radial part is read off its curve; the small tangential part settles by iteration.
            dx = dy = np.zeros_like(x)
            for _ in range(6 if any(skew) else 1):
                seen = np.sqrt((x - dx) ** 2 + (y - dy) ** 2) + 1e-12
                gain = np.tan(self._curve.angle(seen)) / seen
                ideal_x, ideal_y = gain * (x - dx), gain * (y - dy)
                dx, dy = tangential(ideal_x, ideal_y, *skew)
        return normalised(np.stack([ideal_x, ideal_y, np.ones_like(ideal_x)], -1))


@dataclass(frozen=True)
class KannalaBrandt(Lens):
    """radius = t (1 + k1 t^2 + ... + k4 t^8) for the angle t off the axis, which may pass 90 degrees."""

    model = "equidistant"

    @cached_property
    def _curve(self) -> _Curve:
        return _Curve(self._radius, np.pi)

    def _radius(self, angle: np.ndarray) -> np.ndarray:
        return angle * _polynomial(angle * angle, self.distortion)

    def _to_plane(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, z = points[..., 0], points[..., 1], points[..., 2]
        aside = np.sqrt(x * x + y * y) + 1e-12
        angle = np.arctan2(aside, z)
        gain = np.asarray(self._radius(angle) / aside)
        gain[angle >= self._curve.widest] = np.nan
        return gain * x, gain * y

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        radius = np.sqrt(x * x + y * y) + 1e-12
        half = np.tan(self._curve.angle(radius) / 2)  # far quicker than a sine and a cosine
        both = 2 / (1 + half * half)
        gain = both * half / radius
        return np.stack([gain * x, gain * y, both - 1], -1)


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
