"""Writes lenses and a rig as ROS camera YAML and a Kalibr camchain."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from fisheye3r_ros.formats.calibration import camera_matrices, exact_matrices, standard_lens
from fisheye3r_ros.formats.calibration_files import KALIBR_SHAPES
from fisheye3r_ros.formats.topics import file_name
from fisheye3r_ros.geometry.lens import DoubleSphere, Equirectangular, ExtendedUnified, Lens, Omni, Pinhole
from fisheye3r_ros.geometry.transforms import invert

CAMCHAIN = "camchain"
_KALIBR_MODELS = {Omni: "omni", DoubleSphere: "ds", ExtendedUnified: "eucm"}


def write_calibration(
    folder: Path, lenses: Mapping[str, Lens], mounts: Mapping[str, np.ndarray], *, metric: bool
) -> list[Path]:
    """<camera>.yaml for each lens, and camchain.yaml. `mounts` are rig_from_camera. Returns the files."""
    lenses = {camera: lens for camera, lens in lenses.items() if not isinstance(lens, Equirectangular)}
    documents = {file_name(c) + "_camera" * (c.lower() == CAMCHAIN): _ros_camera(c, lens) for c, lens in lenses.items()}
    if lenses:
        documents[CAMCHAIN] = _camchain(lenses, mounts, metric)
        folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{name}.yaml" for name in documents]
    for file, document in zip(files, documents.values(), strict=True):
        file.write_bytes(
            yaml.safe_dump(
                document, default_flow_style=None, sort_keys=False, width=1000, allow_unicode=True, encoding="utf-8"
            )
        )
    return files


def _ros_camera(camera: str, lens: Lens) -> dict[str, Any]:
    def matrix(rows: int, values: np.ndarray) -> dict[str, Any]:
        return {"rows": rows, "cols": values.size // rows, "data": values.ravel().tolist()}

    model, d, k, p = camera_matrices(lens)
    return {
        "image_width": int(lens.width),
        "image_height": int(lens.height),
        "camera_name": camera,
        "camera_matrix": matrix(3, k),
        "distortion_model": model,
        "distortion_coefficients": matrix(1, d),
        "rectification_matrix": matrix(3, np.eye(3)),
        "projection_matrix": matrix(3, p),
    }


def _camchain(lenses: Mapping[str, Lens], mounts: Mapping[str, np.ndarray], metric: bool) -> dict[str, Any]:
    # Every reader takes T_cn_cnm1 for metres, so a rig of unknown size goes by another name.
    link = "T_cn_cnm1" if metric else "T_cn_cnm1_up_to_scale"
    cameras = sorted(lenses, key=lambda camera: camera not in mounts)
    chain = {}
    for number, camera in enumerate(cameras):
        entry = {**_kalibr_camera(lenses[camera]), "rostopic": f"/{camera}/image_raw"}
        if camera in mounts and number:
            entry[link] = (invert(mounts[camera]) @ mounts[cameras[number - 1]]).tolist()
        elif camera in mounts and metric:
            entry["T_cam_rig"] = invert(mounts[camera]).tolist()  # keeps where up is
        chain[f"cam{number}"] = entry
    return chain


def _kalibr_camera(lens: Lens) -> dict[str, Any]:
    camera = _KALIBR_MODELS.get(type(lens), "pinhole")
    lens = standard_lens(lens, terms=4) if camera == "pinhole" else lens
    model, d, _, _ = exact_matrices(lens)
    shape, terms = d[: KALIBR_SHAPES[camera]].tolist(), d[KALIBR_SHAPES[camera] :].tolist()
    if camera != "pinhole":
        model = "radtan" if terms else "none"
    elif isinstance(lens, Pinhole) and not any(terms[4:]):
        model, terms = "radtan", terms[:4]
    return {
        "camera_model": camera,
        "intrinsics": [*shape, *map(float, (lens.fx, lens.fy, lens.cx, lens.cy))],
        "distortion_model": model,
        "distortion_coeffs": terms,
        "resolution": [int(lens.width), int(lens.height)],
    }
