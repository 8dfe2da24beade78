"""What cameras deliver."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Frame:
    camera: str
    stamp: int  # nanoseconds
    image: np.ndarray  # (H, W, 3) uint8 RGB; a grey camera repeats its channel


@dataclass(frozen=True, eq=False)
class Instant:
    """Frames taken together: at most one per camera, and not always one from each."""

    frames: tuple[Frame, ...]
    odometry: np.ndarray | None = None  # odom_from_base at the stamp, in metres; the base is that of the mounts

    @property
    def stamp(self) -> int:
        return min(frame.stamp for frame in self.frames)
