"""Which frames of a recording are worth learning from: the sharp ones that show something new."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from fisheye3r_ros.formats.shots import Recording, Shot
from fisheye3r_ros.frames import Instant
from fisheye3r_ros.geometry.grids import shrunk
from fisheye3r_ros.geometry.transforms import length
from fisheye3r_ros.jobs.instants import read_instants

THUMBNAIL_AREA = 60_000
PERIOD = 90_000_000  # nanoseconds; a camera's frames in between are not even decoded
BREAK = 2_000_000_000  # without a usable frame, after which a new stretch begins
MOTION = 0.012  # of the image's width, by which its corners must have moved
BLURRED = 0.35  # of the camera's usual sharpness
STRETCH = 12  # instants that are taken in one go from a recording too long to be taken whole


class KeyframePicker:
    """Reads a recording once, holding one thumbnail for each camera, and spreads a quota of frames over its length."""

    def __init__(self, recording: Recording, tolerance: float, quota: int) -> None:
        self.skipped: Counter[str] = Counter()  # frames that were still or blurred
        self.read = 0
        self._recording, self._tolerance, self._quota = recording, tolerance, quota
        self._kept, self._resting = 0, False
        self._looked: dict[str, int] = {}
        self._last: dict[str, np.ndarray] = {}
        self._sharpness: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=100))
        self._usable_at: int | None = None

    def __iter__(self) -> Iterator[tuple[Instant | None, bool]]:
        """Each instant with its sharp frames, or None if it is skipped, and whether it begins a stretch."""
        begins = True
        for instant in read_instants(self._recording, self._tolerance, self._wanted):
            greys = {frame: _thumbnail(frame.image) for frame in instant.frames}
            sharp = [frame for frame, grey in greys.items() if self._is_sharp(frame.camera, grey)]
            self.skipped["blurred"] += len(greys) - len(sharp)
            if sharp:
                begins |= self._usable_at is None or instant.stamp - self._usable_at > BREAK
                self._usable_at = instant.stamp
            if any(frame.camera not in self._last or _moved(self._last[frame.camera], greys[frame]) for frame in sharp):
                self._last |= {frame.camera: greys[frame] for frame in sharp}
                self._kept += len(sharp)
                yield replace(instant, frames=tuple(sharp)), begins
                begins = False
            else:
                self.skipped["still"] += len(sharp)
                yield None, False

    def _wanted(self, shots: list[Shot]) -> bool:
        self.read += len(shots)
        credit = self._quota * self.read / self._recording.count - self._kept
        self._resting = credit < (0 if self._resting else -STRETCH * len(self._recording.cameras))
        if self._resting:
            self._usable_at = None
        elif any(shot.stamp >= self._looked.get(shot.camera, -PERIOD) + PERIOD for shot in shots):
            self._looked |= {shot.camera: shot.stamp for shot in shots}
            return True
        return False

    def _is_sharp(self, camera: str, grey: np.ndarray) -> bool:
        recent = self._sharpness[camera]
        recent.append(_sharpness(grey))
        return bool(recent[-1] > BLURRED * np.percentile(recent, 75))


def _thumbnail(image: np.ndarray) -> np.ndarray:
    size = shrunk((image.shape[1], image.shape[0]), THUMBNAIL_AREA)
    return cv2.cvtColor(cv2.resize(image, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2GRAY)


def _sharpness(grey: np.ndarray) -> float:
    """How much contrast a further blur would take, in the direction that has least to lose. Zero for a blank image."""
    image = grey.astype(np.float32)
    soft = cv2.GaussianBlur(image, (0, 0), 2)
    contrasts = ([float(np.abs(np.diff(x, axis=axis)).sum()) for x in (image, soft)] for axis in (0, 1))
    return min((own - left) / (left + 1) for own, left in contrasts)


def _moved(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether a third of the corners have moved or gone: fewer may be traffic, and the rest the bonnet."""
    corners = cv2.goodFeaturesToTrack(before, 150, 0.02, 8)
    if corners is None or before.shape != after.shape:
        return True
    found, followed, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, corners.copy())
    return bool(((length(found - corners) > MOTION * before.shape[1]) | (followed == 0)).mean() > 1 / 3)
