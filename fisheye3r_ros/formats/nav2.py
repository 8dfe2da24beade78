"""Occupancy grids as Nav2's map server loads them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

NAV2 = "nav2"
_FREE, _UNKNOWN, _OCCUPIED = 254, 205, 0
# The grey of unknown cells is an occupancy of 0.1961, so Nav2's usual free_thresh of 0.25 would call them free.
_DESCRIPTION = """image: map.pgm
mode: trinary
resolution: {resolution:.6f}
origin: [{x:.6f}, {y:.6f}, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
"""


def write_nav2_map(folder: Path, cells: np.ndarray, resolution: float, origin: Sequence[float]) -> None:
    """nav2/map.yaml and its picture in an output folder, from the rows of an OccupancyGrid."""
    (folder / NAV2).mkdir(parents=True, exist_ok=True)
    with (folder / NAV2 / "map.pgm").open("wb") as file:
        file.write(f"P5\n{cells.shape[1]} {cells.shape[0]}\n255\n".encode())
        for row in cells[::-1]:  # a picture begins at the top
            file.write(np.select([row < 0, row < 50], [_UNKNOWN, _FREE], _OCCUPIED).astype(np.uint8).tobytes())
    (folder / NAV2 / "map.yaml").write_text(_DESCRIPTION.format(resolution=resolution, x=origin[0], y=origin[1]))
