"""What is kept of a keyframe's pictures so that the place can be known again, and the search among them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import cv2
import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.grids import nearest, shrunk
from fisheye3r_ros.geometry.lens import Lens, describe_lens, described_lens
from fisheye3r_ros.geometry.transforms import normalised
from fisheye3r_ros.mapping.cameras import Picture
from fisheye3r_ros.mapping.descriptors import Described

SIGNATURE_SIZE = 256
RANGE_AREA = 6000  # cells

Place = tuple[int, str]  # a keyframe and one of its cameras


@dataclass(frozen=True, eq=False)
class Keepsake:
    """A picture at a twentieth of its size."""

    jpeg: np.ndarray
    footprint: np.ndarray
    signature: np.ndarray
    described: list[Described] = field(default_factory=list)  # once that has been needed

    @staticmethod
    def of(picture: Picture, features: np.ndarray) -> Keepsake:
        jpeg = cv2.imencode(".jpg", picture.rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
        return Keepsake(jpeg, picture.footprint, signature_of(features))

    def picture(self) -> Picture:
        bgr = _decoded(self.jpeg, cv2.IMREAD_COLOR)
        return Picture(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), self.footprint)


@dataclass(frozen=True, eq=False)
class Sight:
    """One picture of a keyframe, with all that is needed to relate another to it."""

    keyframe: int
    camera: str
    picture: Picture
    lens: Lens
    mount: np.ndarray
    inverse_range: np.ndarray  # a grid over the picture
    keepsake: Keepsake

    @property
    def described(self) -> Described:
        if not self.keepsake.described:
            self.keepsake.described.append(Described.of(self.picture))
        return self.keepsake.described[0]

    def nearness_at(self, pixels: np.ndarray) -> np.ndarray:
        return nearest(self.inverse_range, pixels, self.picture.size, 0)


def as_record(keepsake: Keepsake, lens: Lens, mount: np.ndarray, inverse_range: np.ndarray) -> dict[str, np.ndarray]:
    coarse = cv2.resize(inverse_range, shrunk((lens.width, lens.height), RANGE_AREA))
    return {
        "jpeg": keepsake.jpeg,
        "footprint": cv2.imencode(".png", keepsake.footprint)[1],
        "lens": np.array(json.dumps(describe_lens(lens))),
        "mount": mount,
        "log_range": -np.log(coarse).astype(np.float16),
    }


def from_record(place: Place, record: Mapping[str, np.ndarray], scale: float) -> Sight:
    """`scale` is map units per unit of the record."""
    keepsake = Keepsake(record["jpeg"], _decoded(record["footprint"], cv2.IMREAD_GRAYSCALE), np.empty(0))
    mount = record["mount"].copy()
    mount[:3, 3] *= scale
    nearness = np.exp(-record["log_range"].astype(np.float32)) / np.float32(scale)
    lens = described_lens(json.loads(record["lens"].item()))
    return Sight(*place, keepsake.picture(), lens, mount, nearness, keepsake)


def _decoded(encoded: np.ndarray, mode: int) -> np.ndarray:
    if (image := cv2.imdecode(encoded, mode)) is None:
        raise Fisheye3RError("A picture in the map is damaged.")
    return image


def signature_of(features: np.ndarray) -> np.ndarray:
    return normalised(features @ _projection(len(features))).astype(np.float32)


@cache
def _projection(size: int) -> np.ndarray:
    """Random, which keeps angles; the legacy generator is the one whose numbers never change, as saved maps need."""
    return np.random.RandomState(0).standard_normal((size, SIGNATURE_SIZE)).astype(np.float32)


class PlaceIndex:
    """The signatures of the retired keyframes."""

    def __init__(self) -> None:
        self.places: list[Place] = []
        self._rows = np.empty((256, SIGNATURE_SIZE), np.float32)

    @property
    def signatures(self) -> np.ndarray:
        return self._rows[: len(self.places)]

    def add(self, place: Place, signature: np.ndarray) -> None:
        if len(self.places) == len(self._rows):
            self._rows = np.concatenate([self._rows, np.empty_like(self._rows)])
        self._rows[len(self.places)] = signature
        self.places.append(place)

    def likeness(self, queries: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
        """(queries, places + others) cosines around the mean of all, so that what all pictures share is ignored."""
        parts = self.signatures, np.reshape(others, (-1, SIGNATURE_SIZE)).astype(np.float32)
        mean = (parts[0].sum(0) + parts[1].sum(0)) / (sum(map(len, parts)) + 1)
        probes = np.vstack([normalised(queries - mean), mean])
        *along, towards_mean = np.hstack([probes @ part.T for part in parts])
        spans = np.sqrt(np.maximum(1 - 2 * towards_mean + mean @ mean, 1e-6))
        return (along - probes[:-1] @ mean[:, None]) / spans
