"""Coloured points that remember which camera saw them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from fisheye3r_ros.geometry.transforms import transform


@dataclass(frozen=True, eq=False)
class Cloud:
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.float32))
    colours: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.uint8))  # RGB
    cameras: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))  # index into the mapper's cameras

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: np.ndarray | slice) -> Cloud:
        if isinstance(index, np.ndarray) and self.points.flags.c_contiguous:  # `take` is quicker, but copies others
            index = np.flatnonzero(index) if index.dtype == bool else index
            return Cloud(self.points.take(index, 0), self.colours.take(index, 0), self.cameras.take(index))
        return Cloud(self.points[index], self.colours[index], self.cameras[index])

    @staticmethod
    def joined(clouds: Iterable[Cloud]) -> Cloud:
        parts = [(cloud.points, cloud.colours, cloud.cameras) for cloud in clouds]
        return Cloud(*map(np.concatenate, zip(*parts, strict=True)))

    def moved(self, pose: np.ndarray) -> Cloud:
        return replace(self, points=transform(pose.astype(np.float32), self.points))

    def thinned(self, count: int) -> Cloud:
        """At most `count` points, the same ones on every call."""
        if len(self) <= count:
            return self
        return self[np.random.default_rng(0).choice(len(self), count, replace=False, shuffle=False)]
