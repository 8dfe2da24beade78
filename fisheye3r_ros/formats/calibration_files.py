"""ROS camera YAML files and Kalibr camchains."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.calibration import lens_from_matrices, make_lens
from fisheye3r_ros.formats.files import files_in
from fisheye3r_ros.formats.tf_tree import upright
from fisheye3r_ros.formats.topics import camera_name, is_rectified
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, compose, invert, nearest_rotation
from fisheye3r_ros.yaml_file import read_yaml

# Kalibr's camera models, and how many numbers each puts before the focal lengths.
KALIBR_SHAPES = {"pinhole": 0, "omni": 1, "ds": 2, "eucm": 2}


@dataclass(frozen=True)
class Calibration:
    lenses: dict[str, Lens]
    mounts: dict[
        str, np.ndarray
    ]  # base_from_camera; a camchain's base is mostly its first camera, with x forward and z up


@dataclass(frozen=True)
class _Entry:
    """One camera in a file. Its lens is parsed only if the camera is in use."""

    place: str
    names: tuple[str, ...]  # that the camera may go by, the most telling first
    values: dict[str, Any]
    mount: np.ndarray | None = None


def read_calibration(path: Path, topics: Mapping[str, str]) -> Calibration:
    """What a file, or a folder of files, says of these cameras, which are given with their topics."""
    entries = []
    for file in files_in(path, (".yaml", ".yml")) if path.is_dir() else [path]:
        document = read_yaml(file)
        if "camera_matrix" in document:
            entries.append(_Entry(str(file), (file.stem, str(document.get("camera_name", file.stem))), document))
        else:
            entries += _camchain(file, document)
    if not entries:
        raise Fisheye3RError(f"{path} holds no ROS camera YAML ('camera_matrix') and no Kalibr camchain ('cam0').")
    # A camchain says more than a ROS file of the same camera.
    matched = _match([e for e in entries if "camera_matrix" in e.values], topics)
    matched |= _match([e for e in entries if "camera_matrix" not in e.values], topics)
    if not matched and len(topics) == 1 and len({camera_name(entry.names[0]) for entry in entries}) == 1:
        matched = dict.fromkeys(topics, entries[-1])
    if not matched:
        described = ", ".join(" or ".join(dict.fromkeys(entry.names)) for entry in entries)
        raise Fisheye3RError(
            f"{path} describes {described}, but the cameras are {', '.join(topics)}. "
            "Make camera_name, rostopic or the file's name agree with one of them."
        )
    lenses = {camera: _lens(entry, topics[camera]) for camera, entry in matched.items()}
    mounts = {camera: entry.mount for camera, entry in matched.items() if entry.mount is not None}
    if len({matched[camera].place.rpartition(", ")[0] for camera in mounts}) > 1:
        raise Fisheye3RError(f"{path} holds several camchains, whose rigs are not linked. Give one file.")
    return Calibration(lenses, upright(None, mounts) if len(mounts) > 1 else {})


def _match(entries: list[_Entry], topics: Mapping[str, str]) -> dict[str, _Entry]:
    matched: dict[str, _Entry] = {}
    for rank in range(2):
        for entry in entries:
            name = entry.names[rank]
            camera = next((c for c, topic in topics.items() if topic == name or c in (name, camera_name(name))), None)
            if camera and camera not in matched and not any(entry is taken for taken in matched.values()):
                matched[camera] = entry
    return matched


def _camchain(file: Path, document: dict[str, Any]) -> list[_Entry]:
    keys = [key for key, values in document.items() if re.fullmatch("cam[0-9]+", key) and isinstance(values, dict)]
    entries: list[_Entry] = []
    mounts: dict[int, np.ndarray] = {}
    for number, key in sorted((int(key[3:]), key) for key in keys):
        values, place = document[key], f"{file}, {key}"
        if not entries:
            mounts[number] = invert(_pose(values, "T_cam_rig", place)) if "T_cam_rig" in values else BODY_FROM_OPTICAL
        elif "T_cn_cnm1" in values and number - 1 in mounts:
            mounts[number] = mounts[number - 1] @ invert(_pose(values, "T_cn_cnm1", place))
        elif "T_cam_imu" in values and "T_cam_imu" in (first := entries[0]).values:
            first_from_imu = _pose(first.values, "T_cam_imu", first.place)
            mounts[number] = next(iter(mounts.values())) @ first_from_imu @ invert(_pose(values, "T_cam_imu", place))
        entries.append(_Entry(place, (str(values.get("rostopic", key)), key), values, mounts.get(number)))
    return entries


def _lens(entry: _Entry, topic: str) -> Lens:
    values = entry.values
    try:
        if "camera_matrix" not in values:
            return _kalibr_lens(values)
        lens = lens_from_matrices(
            str(values.get("distortion_model", values.get("camera_model", "plumb_bob"))),
            _numbers(values, "image_width", 1) + _numbers(values, "image_height", 1),
            _numbers(values, "camera_matrix", 9),
            _numbers(values, "distortion_coefficients"),
            _numbers(values, "projection_matrix", 12) if "projection_matrix" in values else [],
            rectified=is_rectified(topic),
        )
        if lens is None:
            raise Fisheye3RError("'camera_matrix' is all zeros, which means that the camera is not calibrated.")
        return lens
    except Fisheye3RError as error:
        raise Fisheye3RError(f"{entry.place}: {error}") from None


def _kalibr_lens(values: dict[str, Any]) -> Lens:
    camera, distortion = (str(values.get(key, "")).strip().lower() for key in ("camera_model", "distortion_model"))
    camera = camera or "pinhole"
    if camera not in KALIBR_SHAPES:
        raise Fisheye3RError(f"The camera model '{camera}' is not supported. Use one of: {', '.join(KALIBR_SHAPES)}.")
    count = KALIBR_SHAPES[camera]
    size, intrinsics = _numbers(values, "resolution", 2), _numbers(values, "intrinsics", count + 4)
    terms = _numbers(values, "distortion_coeffs") if "distortion_coeffs" in values or not count else []
    if count and any(terms) and (camera, distortion) != ("omni", "radtan"):
        raise Fisheye3RError(f"'{camera}' with '{distortion}' distortion is not supported. Only omni takes radtan.")
    return make_lens(camera if count else distortion, size, intrinsics[count:], intrinsics[:count] + terms)


def _numbers(values: dict[str, Any], key: str, count: int | None = None) -> list[float]:
    """A number, a list, a list of rows, or a matrix with `rows`, `cols` and `data`, as one list."""
    if key not in values:
        raise Fisheye3RError(f"'{key}' is missing.")
    value = values[key].get("data") if isinstance(values[key], dict) else values[key]
    try:
        numbers = np.array(value, float).ravel()
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all() or count not in (None, len(numbers)):
        expected = {None: "a list of numbers", 1: "a number"}.get(count, f"{count} numbers")
        raise Fisheye3RError(f"'{key}' must be {expected}, not {value!r}.")
    return numbers.tolist()


def _pose(values: dict[str, Any], key: str, place: str) -> np.ndarray:
    try:
        pose = np.reshape(_numbers(values, key, 16), (4, 4))
    except Fisheye3RError as error:
        raise Fisheye3RError(f"{place}: {error}") from None
    rigid = compose(nearest_rotation(pose[:3, :3]), pose[:3, 3])
    if not np.allclose(pose, rigid, atol=0.01):
        raise Fisheye3RError(f"{place}: '{key}' is not a rotation and a translation, written row by row.")
    return rigid
