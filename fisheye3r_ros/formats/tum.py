"""Trajectories in the TUM format: `seconds x y z qx qy qz qw` on each line."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fisheye3r_ros.geometry.transforms import to_quaternion


def write_tum(path: Path, stamps: Sequence[int], poses: np.ndarray) -> None:
    """Stamps are nanoseconds, and are written exactly, which a float could not do."""
    with path.open("w") as file:
        for stamp, row in zip(stamps, np.hstack(to_quaternion(poses)), strict=True):
            print(f"{stamp // 10**9}.{stamp % 10**9:09d}", *(f"{number:.9g}" for number in row), file=file)
