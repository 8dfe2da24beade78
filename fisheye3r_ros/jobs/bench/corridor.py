"""Recordings of any length, image size and number of cameras, made in milliseconds a frame.

The rig drives straight down a painted corridor. A pixel then always meets the wall at the same height and the same
distance ahead, so a frame is one look-up in the paint.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace

import cv2
import numpy as np

from fisheye3r_ros.formats.images import decode_image
from fisheye3r_ros.formats.shots import Recording, Shot
from fisheye3r_ros.geometry.grids import Size
from fisheye3r_ros.geometry.lens import KannalaBrandt, Lens
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, from_step

HALF_WIDTH, HALF_HEIGHT, SIGHT = 3.0, 1.5, 20.0  # metres
SPEED = 1.0  # metres a second
DENSITY = 50  # texels a metre
FIELD = np.radians(150)  # across an image
_GIRTH = round(4 * (HALF_WIDTH + HALF_HEIGHT) * DENSITY)


@dataclass(frozen=True)
class Corridor:
    cameras: int  # evenly spread on a ring, looking outwards
    size: Size
    instants: int
    rate: int = 10  # Hz

    @property
    def lenses(self) -> dict[str, Lens]:
        (width, height), focal = self.size, self.size[0] / FIELD
        return dict.fromkeys(self.mounts, KannalaBrandt(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2))

    @property
    def mounts(self) -> dict[str, np.ndarray]:
        turns = from_step(np.outer(np.arange(self.cameras) / self.cameras, [0, 0, 0, 0, 0, 2 * np.pi]))
        outwards = from_step(np.array([0.3, 0, 0, 0, 0, 0])) @ BODY_FROM_OPTICAL
        return {f"camera{number}": turn @ outwards for number, turn in enumerate(turns)}

    def frames(self) -> Iterator[tuple[str, int, np.ndarray]]:
        """Cameras, stamps and RGB images."""
        width, height = self.size
        noise = np.random.default_rng(0).integers(0, 6, (height + 97, width, 3), np.uint8)
        sights = {camera: _sight(self.lenses[camera], mount) for camera, mount in self.mounts.items()}
        for index in range(self.instants):
            first, rest = divmod(index / self.rate * SPEED * DENSITY, 1)
            paint = self._paint[int(first) : int(first + 2 * SIGHT * DENSITY) + 2]
            for camera, (around, along, clearness) in sights.items():
                image = cv2.remap(paint, around, along + rest, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
                image = cv2.add(cv2.multiply(image, clearness, scale=1 / 255), noise[index * 31 % 97 :][:height])
                yield camera, 1000 * 10**9 + index * 10**9 // self.rate, image

    def recording(self) -> Recording:
        """Calibrated, and held in memory as JPEG."""
        shots = [Shot(camera, stamp, partial(_decoded, as_jpeg(image))) for camera, stamp, image in self.frames()]
        cameras = dict.fromkeys(self.mounts, "a corridor")
        return Recording(cameras, len(shots), lambda _: iter(shots), self.lenses, self.mounts)

    @cached_property
    def _paint(self) -> np.ndarray:
        """Rectangles, the large ones first, so that no two places look alike. Rows run along the corridor."""
        rng, rows = np.random.default_rng(0), round((self.instants / self.rate * SPEED + 2 * SIGHT + 1) * DENSITY)
        paint = np.full((rows, _GIRTH, 3), 150, np.uint8)
        for side, cover in ((120, 2), (40, 0.4), (14, 0.1)):
            for _ in range(round(cover * rows * _GIRTH / side**2)):
                row, column, height, width = rng.integers((0, 0, side // 2, side // 2), (rows, _GIRTH, side, 2 * side))
                paint[row : row + height, column : column + width] = rng.integers(60, 200) + rng.integers(-30, 30, 3)
        return cv2.GaussianBlur(paint, (0, 0), 1)


def _sight(lens: Lens, mount: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's column and row in the paint, and how much light comes from there: the far end is dark."""
    (x, y, z), origin = np.moveaxis(lens.rays() @ mount[:3, :3].T + 1e-9, -1, 0), mount[:3, 3]
    ranges = np.minimum((np.copysign(HALF_WIDTH, y) - origin[1]) / y, HALF_HEIGHT / np.abs(z)).clip(max=SIGHT - 1)
    x, y, z = origin[0] + x * ranges, origin[1] + y * ranges, z * ranges
    around = np.copysign(HALF_WIDTH + HALF_HEIGHT - y + np.sign(y) * (np.abs(z) - HALF_HEIGHT), z)
    clearness = (255 * (1.6 - 1.6 * ranges / (SIGHT - 1))).clip(0, 255).astype(np.uint8)
    places = ((values * DENSITY).astype(np.float32) for values in (around + _GIRTH / DENSITY / 2, x + SIGHT))
    return next(places), next(places), cv2.merge([clearness] * 3)


def as_jpeg(image: np.ndarray) -> np.ndarray:
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]


def _decoded(jpeg: np.ndarray) -> np.ndarray:
    return decode_image(SimpleNamespace(format="jpeg", data=jpeg))
