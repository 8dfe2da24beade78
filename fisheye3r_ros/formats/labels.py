"""True poses and depth, as streams that are matched to frames by their stamps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from fisheye3r_ros.formats.tf_history import pose_between
from fisheye3r_ros.geometry.lens import Lens

Value = TypeVar("Value")
Stream = Iterable[tuple[int, Value]]  # stamped, oldest first

DEPTH_TOLERANCE = 20_000_000  # nanoseconds between a frame and its depth image
POSE_GAP = 250_000_000  # between two poses that a frame's is interpolated from
WIDEST_Z = np.cos(np.radians(85))  # further off the axis, z says next to nothing of the range


@dataclass(frozen=True)
class Labels:
    poses: Callable[[str], Stream[np.ndarray]]  # a camera's world_from_camera
    depths: Callable[[str], Stream[Callable[[], Any]]]  # a camera's depth images, not yet decoded; NaN is unknown
    is_range: bool  # along the ray, and not along the axis
    metric: bool = True

    def poses_at(self, camera: str, stamps: Sequence[int]) -> Iterator[np.ndarray | None]:
        for stamp, near in zip(stamps, _neighbours(self.poses(camera), stamps), strict=True):
            if near and near[-1][0] == stamp:
                yield near[-1][1]
            elif len(near) == 2 and near[1][0] - near[0][0] <= POSE_GAP:
                yield pose_between(near[0], near[1], stamp)
            else:
                yield None

    def ranges_at(self, camera: str, stamps: Sequence[int], lens: Lens) -> Iterator[np.ndarray | None]:
        for stamp, near in zip(stamps, _neighbours(self.depths(camera), stamps), strict=True):
            gaps = [abs(taken - stamp) for taken, _ in near]
            if not gaps or min(gaps) > DEPTH_TOLERANCE:
                yield None
                continue
            depth = near[gaps.index(min(gaps))][1]()
            if not self.is_range:
                z = lens.rays(*depth.shape)[..., 2]
                depth = depth / np.where(z > WIDEST_Z, z, np.nan)
            yield depth.astype(np.float32)


def _neighbours(stream: Stream[Value], stamps: Sequence[int]) -> Iterator[list[tuple[int, Value]]]:
    """For each of the rising stamps, the last entry before it and the first one from it on, where they exist."""
    entries = iter(stream)
    before, after = None, next(entries, None)
    for stamp in stamps:
        while after and after[0] < stamp:
            before, after = after, next(entries, None)
        yield [entry for entry in (before, after) if entry]
