"""A map as a binary COLMAP model with its images, which is how Gaussian splatting and meshing tools take a scene."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from fisheye3r_ros.formats.images import write_image
from fisheye3r_ros.formats.topics import file_name
from fisheye3r_ros.formats.trajectory import Trajectory
from fisheye3r_ros.frames import Frame
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.lens import KannalaBrandt, Lens, Pinhole, as_equidistant
from fisheye3r_ros.geometry.transforms import invert, to_quaternion

MAX_POINTS = 1_000_000
_PINHOLE, _OPENCV, _OPENCV_FISHEYE, _FULL_OPENCV = 1, 4, 5, 6
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("track_length", "<u8")])


def write_colmap(
    folder: Path,
    cloud: Cloud,
    trajectories: Mapping[str, Trajectory],
    lenses: Mapping[str, Lens],
    frames: Iterable[Frame] = (),
) -> None:
    """sparse/0 holds a camera for each of `lenses`, their poses, and points with no tracks. images/ holds `frames`."""
    (model := folder / "sparse" / "0").mkdir(parents=True)
    cameras: list[bytes] = []
    images: dict[tuple[str, int], bytes] = {}
    for number, (camera, lens) in enumerate(lenses.items(), 1):
        cameras.append(_camera(number, lens))
        shifts, turns = to_quaternion(invert(trajectories[camera].poses))
        for stamp, shift, (x, y, z, w) in zip(trajectories[camera].stamps, shifts, turns, strict=True):
            pose = struct.pack("<I7dI", len(images) + 1, w, x, y, z, *shift, number)
            images[camera, stamp] = pose + _image_name(camera, stamp).encode() + b"\0" + struct.pack("<Q", 0)
    cloud = cloud.thinned(MAX_POINTS)
    points = np.zeros(len(cloud), _POINT)
    points["id"], points["xyz"], points["rgb"] = np.arange(1, len(cloud) + 1), cloud.points, cloud.colours
    (model / "cameras.bin").write_bytes(struct.pack("<Q", len(cameras)) + b"".join(cameras))
    (model / "images.bin").write_bytes(struct.pack("<Q", len(images)) + b"".join(images.values()))
    (model / "points3D.bin").write_bytes(struct.pack("<Q", len(points)) + points.tobytes())

    for frame in frames:
        if (frame.camera, frame.stamp) in images:
            lens, file = lenses[frame.camera], folder / "images" / _image_name(frame.camera, frame.stamp)
            file.parent.mkdir(parents=True, exist_ok=True)
            image = cv2.resize(frame.image, (lens.width, lens.height), interpolation=cv2.INTER_AREA)
            write_image(file, image, quality=95)


def _image_name(camera: str, stamp: int) -> str:
    """COLMAP's text form, which users convert to, splits names at spaces."""
    plain = "".join(quote(letter) if letter.isspace() or letter == "%" else letter for letter in file_name(camera))
    return f"{plain}/{stamp}.jpg"


def _camera(number: int, lens: Lens) -> bytes:
    if type(lens) not in (Pinhole, KannalaBrandt):
        lens = as_equidistant(lens)
    distortion = np.trim_zeros(np.array(lens.distortion, float), "b")
    if isinstance(lens, KannalaBrandt):
        model, terms = _OPENCV_FISHEYE, 4
    else:
        model, terms = next(
            pair for pair in [(_PINHOLE, 0), (_OPENCV, 4), (_FULL_OPENCV, 8)] if len(distortion) <= pair[1]
        )
    # COLMAP's first pixel has its centre at (0.5, 0.5).
    values = [lens.fx, lens.fy, lens.cx + 0.5, lens.cy + 0.5, *distortion, *[0] * (terms - len(distortion))]
    return struct.pack(f"<IiQQ{len(values)}d", number, model, lens.width, lens.height, *values)
