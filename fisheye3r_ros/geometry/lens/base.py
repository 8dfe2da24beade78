"""What all lenses share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, TypeVar

import numpy as np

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

    def terms(self, count: int) -> tuple[float, ...]:
        """The coefficients, with zeros up to `count`."""
        return (*self.distortion, *[0.0] * (count - len(self.distortion)))

    @abstractmethod
    def _to_plane(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Image coordinates in focal lengths."""

    @abstractmethod
    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Unit rays."""

    def project(self, points: np.ndarray) -> np.ndarray:
        """Points or rays (..., 3) to pixels (..., 2), which may lie outside the image."""
        return np.stack(self.coordinates(points), -1)

    def coordinates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same as two arrays, of u and of v."""
        x, y = self._to_plane(points)
        return float(self.fx) * x + float(self.cx), float(self.fy) * y + float(self.cy)

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels (..., 2) to unit rays (..., 3)."""
        return self._from_plane((pixels[..., 0] - self.cx) / self.fx, (pixels[..., 1] - self.cy) / self.fy)

    def rays(self, rows: int | None = None, columns: int | None = None) -> np.ndarray:
        """The rays of a grid over the whole image, by default of every pixel."""
        return self.unproject(pixel_grid(rows or self.height, columns or self.width, self.width, self.height))

    @property
    def focal(self) -> float:
        """Pixels per radian in the middle of the image, which not every model calls fx."""
        return self.fx

    @cached_property
    def is_fisheye(self) -> bool:
        """Whether straight lines bend plainly, whatever the model is called: the rim is 30% closer than a pinhole's."""
        pixels = pixel_grid(16, 16, self.width, self.height)
        cosines = self.unproject(pixels)[..., 2]
        radii = np.hypot((pixels[..., 0] - self.cx) / self.fx, (pixels[..., 1] - self.cy) / self.fy)
        return bool((radii * self.fx / self.focal * cosines < 0.7 * np.sqrt(1 - cosines**2)).any())

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        u, v = pixels[..., 0], pixels[..., 1]
        return (u >= -0.5) & (u < self.width - 0.5) & (v >= -0.5) & (v < self.height - 0.5)

    def resized(self: AnyLens, width: int, height: int) -> AnyLens:
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy)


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
