"""Points as PCL lays them out, in PCD files and in PointCloud2 messages."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from fisheye3r_ros.formats.ply import chunks
from fisheye3r_ros.geometry.cloud import Cloud

POINT = np.dtype([("xyz", "<f4", 3), ("bgr", "u1", 3), ("alpha", "u1"), ("camera", "u1")], align=True)
_UINT8, _FLOAT32 = 2, 7
# The PointFields of a POINT. `rgb` is declared a float, and holds the bytes blue, green, red and alpha.
POINT_FIELDS = [
    {"name": name, "offset": 4 * index, "datatype": _UINT8 if name == "camera" else _FLOAT32, "count": 1}
    for index, name in enumerate(["x", "y", "z", "rgb", "camera"])
]
_HEADER = """VERSION 0.7
FIELDS x y z rgb
SIZE 4 4 4 4
TYPE F F F F
COUNT 1 1 1 1
WIDTH {count}
HEIGHT 1
VIEWPOINT 0 0 0 1 0 0 0
POINTS {count}
DATA binary
"""


def packed_points(cloud: Cloud) -> np.ndarray:
    points = np.zeros(len(cloud), POINT)
    points["xyz"], points["bgr"], points["camera"] = cloud.points, cloud.colours[:, ::-1], cloud.cameras
    points["alpha"] = 255
    return points


def write_pcd(path: Path, cloud: Cloud) -> None:
    with path.open("wb") as file:
        file.write(_HEADER.format(count=len(cloud)).encode())
        for chunk in chunks(cloud):
            file.write(packed_points(chunk).view("<u4").reshape(len(chunk), -1)[:, :4].tobytes())
