"""Lenses from the numbers that ROS and Kalibr give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.lens import KannalaBrandt, Lens, Pinhole

# Each model's lens, and how many coefficients that takes.
_MODELS: dict[str, tuple[type[Pinhole | KannalaBrandt], int]] = {
    **dict.fromkeys(("plumb_bob", "rational_polynomial", "radtan", "pinhole", "none"), (Pinhole, 8)),
    **dict.fromkeys(("equidistant", "equi", "fisheye", "kannala_brandt"), (KannalaBrandt, 4)),
}


def make_lens(model: str, size: Sequence[float], intrinsics: Sequence[float], distortion: Sequence[float]) -> Lens:
    """`size` is (width, height) and `intrinsics` is (fx, fy, cx, cy)."""
    terms = [float(term) for term in np.trim_zeros(np.array(distortion, float), "b")]
    name = model.strip().lower().replace("-", "_").replace(" ", "_") or ("" if terms else "none")
    if name not in _MODELS:
        raise Fisheye3RError(f"Unknown distortion model '{model}'. Supported: {', '.join(_MODELS)}.")
    kind, capacity = _MODELS[name]
    if len(terms) > capacity:
        raise Fisheye3RError(f"'{model}' takes at most {capacity} distortion coefficients, not {len(terms)}.")
    (width, height), (fx, fy, cx, cy) = map(int, size), map(float, intrinsics)
    if not np.isfinite([fx, fy, cx, cy, *terms]).all() or min(width, height, fx, fy) <= 0:
        raise Fisheye3RError(
            f"Size and focal length must be positive and all numbers finite, but the calibration has "
            f"{width}x{height}, fx {fx:g}, fy {fy:g}, cx {cx:g}, cy {cy:g} and distortion {terms}."
        )
    return kind(width, height, fx, fy, cx, cy, tuple(terms))


def lens_from_matrices(
    model: str, size: Sequence[float], k: Any, d: Any, p: Any, *, rectified: bool = False
) -> Lens | None:
    """The lens of the raw or the rectified image. None for an all-zero K, which is how ROS says 'uncalibrated'."""
    if not np.any(k):
        return None
    if rectified:
        model, d = "none", []
    matrix = np.reshape(p, (3, 4)) if rectified and np.any(p) else np.reshape(k, (3, 3))
    return make_lens(model, size, (matrix[0, 0], matrix[1, 1], matrix[0, 2], matrix[1, 2]), d)


def lens_from_camera_info(info: Any, rectified: bool = False) -> Lens | None:
    """The lens of the published image, after the region of interest and binning."""
    k, d, p = (getattr(info, name if hasattr(info, name) else name.upper()) for name in "kdp")  # ROS 1 has capitals
    lens = lens_from_matrices(info.distortion_model, (info.width, info.height), k, d, p, rectified=rectified)
    if lens is None:
        return None
    roi = info.roi
    if roi.width and roi.height:
        lens = replace(lens, width=roi.width, height=roi.height, cx=lens.cx - roi.x_offset, cy=lens.cy - roi.y_offset)
    if max(info.binning_x, info.binning_y) > 1:
        lens = lens.resized(max(lens.width // (info.binning_x or 1), 1), max(lens.height // (info.binning_y or 1), 1))
    return lens
