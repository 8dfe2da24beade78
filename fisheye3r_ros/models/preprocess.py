"""Fitting images of any shapes on to one input size. Nothing is cropped: a view that does not fill it is padded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fisheye3r_ros.errors import Fisheye3RError

# An image this close to the input's shape is stretched to fill it, as the rounding to whole patches does anyway.
_MAX_STRETCH = 1.07


@dataclass(frozen=True)
class Placement:
    """Where an image lies in the network's input, in pixels."""

    canvas: tuple[int, int]
    height: int
    width: int

    @classmethod
    def fit(cls, shape: Sequence[int], canvas: tuple[int, int], stride: int) -> Placement:
        """As large as fits, and centred, with margins of whole output cells."""
        scale = min(canvas[0] / shape[0], canvas[1] / shape[1])

        def extent(side: int, room: int) -> int:
            margin = stride * round((room - side * scale) / 2 / stride)
            return (
                room
                if side * scale * _MAX_STRETCH >= room
                else room - 2 * min(margin, (room - 1) // 2 // stride * stride)
            )

        return cls(canvas, extent(shape[0], canvas[0]), extent(shape[1], canvas[1]))

    @property
    def margins(self) -> tuple[int, int]:
        return (self.canvas[0] - self.height) // 2, (self.canvas[1] - self.width) // 2

    def pad(self, content: np.ndarray, value: int | None = None) -> np.ndarray:
        """Surround with `value`, or else repeat the edge."""
        top, left = self.margins
        border = cv2.BORDER_REPLICATE if value is None else cv2.BORDER_CONSTANT
        return cv2.copyMakeBorder(content, top, top, left, left, border, value=(value or 0,) * 3)

    def place(self, image: np.ndarray, padding: int) -> np.ndarray:
        return self.pad(resample(image, self.height, self.width), padding)

    def crop(self, grid: np.ndarray) -> np.ndarray:
        """The image's part of an output grid."""
        stride = self.canvas[0] // grid.shape[0]
        top, left = (margin // stride for margin in self.margins)
        return grid[top : grid.shape[0] - top, left : grid.shape[1] - left]


def mean_aspect(images: Sequence[np.ndarray]) -> float:
    return float(np.exp(np.mean([np.log(image.shape[1] / image.shape[0]) for image in images])))


def interpolation(image: np.ndarray, height: int, width: int) -> int:
    return cv2.INTER_AREA if height * width < image.shape[0] * image.shape[1] else cv2.INTER_CUBIC


def resample(image: np.ndarray, height: int, width: int) -> np.ndarray:
    return cv2.resize(image, (width, height), interpolation=interpolation(image, height, width))


def as_rgb(images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Check the caller's images, and give grey ones three channels."""
    if len(images) == 0:
        raise Fisheye3RError("the model needs at least one image")
    checked = []
    for index, image in enumerate(map(np.asarray, images)):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)) or not image.size:
            raise Fisheye3RError(
                f"image {index} is {image.dtype} {image.shape}; give a list of uint8 arrays, RGB (H, W, 3) or grey"
            )
        checked.append(image if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB))
    return checked


def per_image(values: Sequence | None, count: int, name: str) -> list:
    """One entry for each image, None where nothing was given."""
    if values is not None and len(values) != count:
        raise Fisheye3RError(f"{name} has {len(values)} entries for {count} images")
    return [None] * count if values is None else list(values)
