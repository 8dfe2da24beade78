"""Point clouds as binary PLY."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from fisheye3r_ros.geometry.cloud import Cloud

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


def write_ply(path: Path, cloud: Cloud) -> None:
    vertices = np.empty(len(cloud), [("point", "<f4", 3), ("colour", "u1", 3)])
    vertices["point"], vertices["colour"] = cloud.points, cloud.colours
    with path.open("wb") as file:
        file.write(_HEADER.format(count=len(cloud)).encode())
        file.write(vertices.tobytes())
