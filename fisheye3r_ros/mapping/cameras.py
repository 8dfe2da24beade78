"""What is known about each camera before any geometry, and its frames as the mapper works on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fisheye3r_ros.config import MAX_CAMERAS, MappingConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.frames import Frame
from fisheye3r_ros.geometry.grids import Size, averaged_down, resized, shrunk
from fisheye3r_ros.geometry.lens import Equirectangular, Lens
from fisheye3r_ros.mapping.body import Body
from fisheye3r_ros.mapping.results import CameraSummary

MIN_SIDE = 48
WORKING_AREA = 410_000  # pixels; larger images are shrunk, so tolerances in pixels mean the same for every camera
FOOTPRINT_AREA = 20_000
RIM = np.ones((5, 5), np.uint8)  # no corner is tracked this close to the edge of the image circle
UNLIT = 24  # grey level that the outside of an image circle stays under


@dataclass(frozen=True, eq=False)
class Picture:
    """A frame at working size."""

    rgb: np.ndarray
    grey: np.ndarray
    footprint: np.ndarray  # a coarse grid: 1 where the lens forms an image that no mask hides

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
        self.given_mask: np.ndarray | None = None  # True where the image is to be used, at any resolution
        self.doubted = False  # the images contradict the given lens
        self.declared_fisheye = fisheye
        self.solved_lens: Lens | None = None  # once motion has tested it
        self.votes: list[float] = []  # the classifier's, on the first few keyframes
        self.lit: np.ndarray = np.ones((1, 1), np.uint8)  # a coarse grid: 1 where the lens forms an image
        self.body = Body()
        self._hidden: dict[tuple[int, ...], tuple[object, object, np.ndarray]] = {}  # with the masks that made each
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
        return self.given_lens.resized(*self.size) if self.given_lens and not self.doubted else None

    @property
    def fisheye(self) -> bool | None:
        """The user's word, else that of the given or solved lens, else the classifier's."""
        if self.declared_fisheye is not None:
            return self.declared_fisheye
        if lens := (None if self.doubted else self.given_lens) or self.solved_lens:
            return lens.is_fisheye
        return bool(np.mean(self.votes) > 0.5) if self.votes else None

    def summary(self, estimated: Lens | None, mount: np.ndarray | None) -> CameraSummary:
        lens = self.lens or estimated
        return CameraSummary(self.fisheye, self.frames, lens and lens.resized(*self.input_size), bool(self.lens), mount)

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
        rgb = averaged_down(frame.image, self.size)
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        self.lit = self._image_circle(grey)
        return Picture(rgb, grey, self.lit * ~self.hidden(self.lit.shape))

    def hidden(self, shape: tuple[int, ...]) -> np.ndarray:
        """The cells of a grid that the given mask or the vehicle's body covers, even in part."""
        given, body, known = self.given_mask, self.body.mask, self._hidden.get(shape)
        if not known or known[0] is not given or known[1] is not body:
            hidden = np.zeros(shape, bool)
            for mask in (None if given is None else np.logical_not(given), body):
                if mask is not None:
                    hidden |= cv2.resize(mask * np.uint8(255), shape[::-1], interpolation=cv2.INTER_AREA) > 0
            known = self._hidden[shape] = given, body, hidden
        return known[2]

    def masked(self, ranges: np.ndarray) -> np.ndarray:
        """Without what is hidden, or outside the image circle."""
        circle = resized(cv2.dilate(self.lit, RIM), ranges.shape) > 0
        return np.where(circle & ~self.hidden(ranges.shape), ranges, np.float32(np.nan))

    def _image_circle(self, grey: np.ndarray) -> np.ndarray:
        """The convex hull of all that has ever been lit: dark things inside the image circle stay in."""
        small = cv2.medianBlur(cv2.resize(grey, shrunk(self.size, FOOTPRINT_AREA)), 5)
        self._brightest = small if self._brightest is None else np.maximum(self._brightest, small)
        hull = np.zeros_like(small)
        lit = cv2.findNonZero((self._brightest > min(UNLIT, self._brightest.mean() / 2)).astype(np.uint8))
        if lit is not None:
            cv2.fillConvexPoly(hull, cv2.convexHull(lit), (1,))
        return cv2.erode(hull, RIM)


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
