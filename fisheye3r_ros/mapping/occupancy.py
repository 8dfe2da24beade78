"""Where a robot can drive: free space cast along the views' rays, and obstacles from a band above the ground."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

UNKNOWN, FREE, OCCUPIED = -1, 0, 100


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    cells: np.ndarray  # int8; rows run along y and columns along x
    resolution: float  # metres
    origin: tuple[float, float, float]  # the corner of cell (0, 0), at the height of the ground
