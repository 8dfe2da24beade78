"""Trajectories in the TUM format: `seconds x y z qx qy qz qw` on each line."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.transforms import from_quaternion, to_quaternion


def write_tum(path: Path, stamps: Sequence[int], poses: np.ndarray) -> None:
    """Stamps are nanoseconds, and are written exactly, which a float could not do."""
    with path.open("w") as file:
        for stamp, row in zip(stamps, np.hstack(to_quaternion(poses)), strict=True):
            print(f"{stamp // 10**9}.{stamp % 10**9:09d}", *(f"{number:.9g}" for number in row), file=file)


def read_tum(path: Path) -> list[tuple[int, np.ndarray]]:
    """Stamps in nanoseconds and their poses, oldest first."""
    poses = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if words := line.partition("#")[0].replace(",", " ").split():
            try:
                values = np.array(words[1:], float)
                poses.append((nanoseconds(words[0]), from_quaternion(values[:3], values[3:])))
            except (ValueError, ArithmeticError):
                raise Fisheye3RError(f"Line {number} of {path} is not 'seconds x y z qx qy qz qw'.") from None
    return sorted(poses, key=lambda entry: entry[0])


def nanoseconds(seconds: str) -> int:
    return int(Decimal(seconds).scaleb(9))
