"""Point clouds as binary PLY."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fisheye3r_ros.geometry.cloud import Cloud

CHUNK = 500_000  # points that a writer holds at once
_HEADER = """ply
format binary_little_endian 1.0
element vertex {count}
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
end_header
"""


def chunks(cloud: Cloud) -> Iterator[Cloud]:
    """A cloud may lie in a file, and be larger than memory."""
    return (cloud[start : start + CHUNK] for start in range(0, len(cloud), CHUNK))


def write_ply(path: Path, cloud: Cloud) -> None:
    with path.open("wb") as file:
        file.write(_HEADER.format(count=len(cloud)).encode())
        for chunk in chunks(cloud):
            vertices = np.empty(len(chunk), [("point", "<f4", 3), ("colour", "u1", 3)])
            vertices["point"], vertices["colour"] = chunk.points, chunk.colours
            file.write(vertices.tobytes())
