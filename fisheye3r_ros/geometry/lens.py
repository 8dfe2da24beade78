"""Lenses as maps between pixels and unit rays.

Axes are optical (x right, y down, z forward), and the centre of the top-left pixel is (0, 0).
Whatever a lens cannot express comes out as NaN.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.polynomial.polynomial import polyval

from fisheye3r_ros.geometry.transforms import normalised

AnyLens = TypeVar("AnyLens", bound="Lens")


def pixel_grid(rows: int, columns: int, width: int, height: int) -> np.ndarray:
    """The (rows, columns, 2) cell centres of a grid that spans a `width` x `height` image edge to edge."""
    u = (np.arange(columns) + 0.5) * width / columns - 0.5
    v = (np.arange(rows) + 0.5) * height / rows - 0.5
    return np.stack(np.meshgrid(u, v), -1)


@dataclass(frozen=True)
class Lens(ABC):
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()  # in ROS's order; missing terms are zero

    model: ClassVar[str]  # the name in CameraInfo

    @abstractmethod
    def _to_plane(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Image coordinates in focal lengths."""

    @abstractmethod
    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Unit rays."""

    def project(self, points: np.ndarray) -> np.ndarray:
        """Points or rays (..., 3) to pixels (..., 2), which may lie outside the image."""
        x, y = self._to_plane(points)
        return np.stack([self.fx * x + self.cx, self.fy * y + self.cy], -1)

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels (..., 2) to unit rays (..., 3)."""
        return self._from_plane((pixels[..., 0] - self.cx) / self.fx, (pixels[..., 1] - self.cy) / self.fy)

    def rays(self, rows: int | None = None, columns: int | None = None) -> np.ndarray:
        """The rays of a grid over the whole image, by default of every pixel."""
        return self.unproject(pixel_grid(rows or self.height, columns or self.width, self.width, self.height))

    @cached_property
    def is_fisheye(self) -> bool:
        """Whether straight lines bend plainly, whatever the model is called: the rim is 30% closer than a pinhole's."""
        pixels = pixel_grid(16, 16, self.width, self.height)
        cosines = self.unproject(pixels)[..., 2]
        radii = np.hypot((pixels[..., 0] - self.cx) / self.fx, (pixels[..., 1] - self.cy) / self.fy)
        return bool((radii * cosines < 0.7 * np.sqrt(1 - cosines**2)).any())

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        u, v = pixels[..., 0], pixels[..., 1]
        return (u >= -0.5) & (u < self.width - 0.5) & (v >= -0.5) & (v < self.height - 0.5)

    def resized(self: AnyLens, width: int, height: int) -> AnyLens:
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy)


def describe_lens(lens: Lens) -> dict[str, Any]:
    """Plain values, as reports and saved maps hold them."""
    return {"model": lens.model, **asdict(lens)}


def described_lens(description: Mapping[str, Any]) -> Lens:
    kinds: dict[str, Any] = {kind.model: kind for kind in Lens.__subclasses__()}
    values = {**description, "distortion": tuple(description["distortion"])}
    return kinds[values.pop("model")](**values)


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
        return np.pad(np.array(self.distortion, float), (0, 8 - len(self.distortion)))

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        radius = np.tan(np.linspace(0, np.radians(88), 4096))
        return _rising_part(radius, radius * self._radial(radius**2))

    def _radial(self, r2: np.ndarray) -> np.ndarray:
        k1, k2, _, _, k3, k4, k5, k6 = self._terms
        return polyval(r2, [1, k1, k2, k3]) / polyval(r2, [1, k4, k5, k6])

    def _tangential(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p1, p2 = self._terms[2:4]
        return 2 * p1 * x * y + p2 * (3 * x * x + y * y), 2 * p2 * x * y + p1 * (x * x + 3 * y * y)

    def _to_plane(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, z = points[..., 0], points[..., 1], points[..., 2]
        z = np.where(np.hypot(x, y) < self._curve[0][-1] * z, z, np.nan)
        x, y = x / z, y / z
        if not any(self.distortion):
            return x, y
        gain, (dx, dy) = self._radial(x * x + y * y), self._tangential(x, y)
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
                dx, dy = self._tangential(ideal_x, ideal_y)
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
class Equirectangular(Lens):
    """A panorama: columns are longitude and rows latitude, with straight ahead in the middle."""

    model = "equirectangular"

    @staticmethod
    def whole_sphere(width: int, height: int) -> Equirectangular:
        return Equirectangular(width, height, width / (2 * np.pi), height / np.pi, (width - 1) / 2, (height - 1) / 2)

    def _to_plane(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, z = points[..., 0], points[..., 1], points[..., 2]
        return np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.stack([np.cos(y) * np.sin(x), np.sin(y), np.cos(y) * np.cos(x)], -1)


def fit_lens(
    rays: np.ndarray, width: int, height: int, valid: np.ndarray | None = None, *, fisheye: bool = True, terms: int = 1
) -> Lens:
    """The square-pixel lens closest to a (rows, columns, 3) grid of rays over a `width` x `height` image.

    A fisheye gets `terms` Kannala-Brandt coefficients; any other lens is an ideal pinhole.
    """
    usable = np.isfinite(rays).all(-1) & (True if valid is None else valid) & (fisheye | (rays[..., 2] > 0.1))
    pixels, (x, y, z) = pixel_grid(rays.shape[0], rays.shape[1], width, height)[usable], rays[usable].T.astype(float)
    aside = np.hypot(x, y) + 1e-12
    angle = np.arctan2(aside, z)
    radii = angle[:, None] ** (1 + 2 * np.arange(terms + 1)) if fisheye else np.tan(angle)[:, None]
    # Pixels are linear in the centre, the focal length, and the focal length times each coefficient.
    radial = np.stack([x / aside, y / aside], -1)[:, :, None] * radii[:, None, :]
    design = np.concatenate([np.broadcast_to(np.eye(2), (len(x), 2, 2)), radial], -1)
    cx, cy, focal, *scaled = np.linalg.lstsq(design.reshape(-1, design.shape[-1]), pixels.ravel(), rcond=None)[
        0
    ].tolist()
    kind = KannalaBrandt if fisheye else Pinhole
    return kind(width, height, focal, focal, cx, cy, tuple(k / (focal or 1) for k in scaled))
