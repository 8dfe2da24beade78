"""What is known about each camera before any geometry, and its frames as the mapper works on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.frames import Frame
from fisheye3r_ros.geometry.grids import Size, shrunk
from fisheye3r_ros.geometry.lens import Equirectangular, Lens
from fisheye3r_ros.mapping.results import CameraSummary

MAX_CAMERAS = 32
MIN_SIDE = 48
WORKING_AREA = 410_000  # pixels; larger images are shrunk, so tolerances in pixels mean the same for every camera
FOOTPRINT_AREA = 20_000
UNLIT = 24  # grey level that the outside of an image circle stays under


@dataclass(frozen=True, eq=False)
class Picture:
    """A frame at working size."""

    rgb: np.ndarray
    grey: np.ndarray
    footprint: np.ndarray  # a coarse grid: 1 where the lens forms an image

    @property
    def size(self) -> Size:
        return self.grey.shape[1], self.grey.shape[0]


class Camera:
    def __init__(self, fisheye: bool | None, panorama: bool) -> None:
        self.panorama = panorama
        self.frames = 0
        self.input_size: Size = (0, 0)
        self.given_lens: Lens | None = None
        self.given_mount: np.ndarray | None = None
        self.declared_fisheye = fisheye
        self.solved_lens: Lens | None = None  # once motion has tested it
        self.votes: list[float] = []  # the classifier's, on the first few keyframes
        self._brightest: np.ndarray | None = None

    @property
    def size(self) -> Size:
        return shrunk(self.input_size, WORKING_AREA)

    @property
    def lens(self) -> Lens | None:
        """The given lens, at working size."""
        if not self.frames:
            return None
        if self.panorama:
            return Equirectangular.whole_sphere(*self.size)
        return self.given_lens.resized(*self.size) if self.given_lens else None

    @property
    def fisheye(self) -> bool | None:
        """The user's word, else that of the given or solved lens, else the classifier's."""
        if self.declared_fisheye is not None:
            return self.declared_fisheye
        if lens := self.given_lens or self.solved_lens:
            return lens.is_fisheye
        return bool(np.mean(self.votes) > 0.5) if self.votes else None

    def summary(self, estimated: Lens | None) -> CameraSummary:
        lens = self.lens or estimated
        return CameraSummary(self.fisheye, self.frames, lens and lens.resized(*self.input_size), bool(self.lens))

    def refusal(self, frame: Frame) -> str | None:
        """Why a frame cannot be this camera's. Another resolution of the same picture can."""
        height, width = frame.image.shape[:2]
        if min(width, height) < MIN_SIDE:
            return f"they are {width}x{height}, and at least {MIN_SIDE} pixels a side are needed"
        if self.frames and abs(width / height * self.input_size[1] / self.input_size[0] - 1) > 0.02:
            return f"they are {width}x{height}, and its lens is for {self.input_size[0]}x{self.input_size[1]}"
        return None

    def picture(self, frame: Frame) -> Picture:
        if not self.frames:
            self.input_size = frame.image.shape[1], frame.image.shape[0]
        self.frames += 1
        rgb = cv2.resize(frame.image, self.size, interpolation=cv2.INTER_AREA)
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        return Picture(rgb, grey, self._footprint(grey))

    def _footprint(self, grey: np.ndarray) -> np.ndarray:
        """The convex hull of all that has ever been lit: dark things inside the image circle stay in."""
        small = cv2.medianBlur(cv2.resize(grey, shrunk(self.size, FOOTPRINT_AREA)), 5)
        self._brightest = small if self._brightest is None else np.maximum(self._brightest, small)
        footprint = np.zeros_like(small)
        lit = cv2.findNonZero((self._brightest > min(UNLIT, self._brightest.mean() / 2)).astype(np.uint8))
        if lit is not None:
            cv2.fillConvexPoly(footprint, cv2.convexHull(lit), (1,))
        return cv2.erode(footprint, np.ones((5, 5), np.uint8))


def make_cameras(names: Sequence[str], config: MappingConfig) -> dict[str, Camera]:
    if len(names) > MAX_CAMERAS:
        raise Fisheye3RError(f"{len(names)} cameras are too many. Choose at most {MAX_CAMERAS}.")
    declared = [*set(config.fisheye_cameras), *set(config.perspective_cameras), *set(config.panorama_cameras)]
    for name in declared:
        if name not in names:
            raise Fisheye3RError(
                f"A type is set for '{name}', which is no camera. The cameras are: {', '.join(names)}."
            )
        if declared.count(name) > 1:
            raise Fisheye3RError(f"'{name}' is listed under two camera types. Keep it under one.")
    return {
        name: Camera(
            name not in config.perspective_cameras if name in declared else None, name in config.panorama_cameras
        )
        for name in names
    }
