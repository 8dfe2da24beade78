"""One camera's way through a map, as the writers take it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Trajectory:
    stamps: list[int]  # nanoseconds, oldest first
    poses: np.ndarray  # (N, 4, 4) map_from_camera
