"""Lenses from and to the numbers that ROS and Kalibr give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.lens import (
    DoubleSphere,
    ExtendedUnified,
    Fisheye624,
    KannalaBrandt,
    Lens,
    Omni,
    Pinhole,
    alike,
    as_equidistant,
    as_plumb_bob,
)

UNKNOWN = "unknown"  # the model of a CameraInfo that is to be ignored
# Each model's lens, and how many coefficients that takes.
_MODELS: dict[str, tuple[type[Lens], int]] = {
    **dict.fromkeys(("plumb_bob", "rational_polynomial", "radtan", "pinhole", "none"), (Pinhole, 8)),
    **dict.fromkeys(("equidistant", "equi", "fisheye", "kannala_brandt"), (KannalaBrandt, 4)),
    **dict.fromkeys(("omni", "mei"), (Omni, 5)),
    **dict.fromkeys(("double_sphere", "ds"), (DoubleSphere, 2)),
    **dict.fromkeys(("eucm", "extended_unified"), (ExtendedUnified, 2)),
    **dict.fromkeys(("fisheye624", "fisheye62"), (Fisheye624, 12)),
}


def model_name(model: str) -> str:
    """A known model's name, however it is spelt."""
    name = model.strip().lower().replace("-", "_").replace(" ", "_")
    if name not in _MODELS:
        raise Fisheye3RError(f"Unknown distortion model '{model}'. Supported: {', '.join(_MODELS)}.")
    return name


def make_lens(model: str, size: Sequence[float], intrinsics: Sequence[float], distortion: Sequence[float]) -> Lens:
    """`size` is (width, height) and `intrinsics` is (fx, fy, cx, cy)."""
    terms = [float(term) for term in np.trim_zeros(np.array(distortion, float), "b")]
    kind, capacity = _MODELS[model_name(model if terms or model.strip() else "none")]
    if kind is Omni and len(terms) == 5 and terms[4] > 0.1:  # no p2 is so large: xi comes last
        terms = [terms[4], *terms[:4]]
    if len(terms) > capacity:
        raise Fisheye3RError(f"'{model}' takes at most {capacity} distortion coefficients, not {len(terms)}.")
    (width, height), (fx, fy, cx, cy) = map(int, size), map(float, intrinsics)
    if not np.isfinite([fx, fy, cx, cy, *terms]).all() or min(width, height, fx, fy) <= 0:
        raise Fisheye3RError(
            f"Size and focal length must be positive and all numbers finite, but the calibration has "
            f"{width}x{height}, fx {fx:g}, fy {fy:g}, cx {cx:g}, cy {cy:g} and distortion {terms}."
        )
    lens = kind(width, height, fx, fy, cx, cy, tuple(terms))
    if rule := _broken_rule(lens):
        raise Fisheye3RError(f"'{model}' needs {rule}, not {terms}.")
    return lens


def _broken_rule(lens: Lens) -> str | None:
    first, second = lens.terms(2)[:2]
    rules = {
        Omni: (first >= 0, "xi >= 0, then k1, k2, p1 and p2"),
        DoubleSphere: (-1 < first <= 1 and 0 <= second <= 1, "xi from -1 to 1, then alpha from 0 to 1"),
        ExtendedUnified: (0 <= first <= 1 and second > 0, "alpha from 0 to 1, then beta > 0"),
    }
    return next((rule for kind, (kept, rule) in rules.items() if type(lens) is kind and not kept), None)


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


def lens_from_camera_info(info: Any, rectified: bool = False, model: str = "") -> Lens | None:
    """The lens of the published image, after the region of interest and binning. `model` overrules the message's."""
    if model == UNKNOWN:
        return None
    k, d, p = (getattr(info, name if hasattr(info, name) else name.upper()) for name in "kdp")  # ROS 1 has capitals
    lens = lens_from_matrices(model or info.distortion_model, (info.width, info.height), k, d, p, rectified=rectified)
    if lens is None:
        return None
    roi = info.roi
    if roi.width and roi.height:
        lens = replace(lens, width=roi.width, height=roi.height, cx=lens.cx - roi.x_offset, cy=lens.cy - roi.y_offset)
    if max(info.binning_x, info.binning_y) > 1:
        lens = lens.resized(max(lens.width // (info.binning_x or 1), 1), max(lens.height // (info.binning_y or 1), 1))
    return lens


def standard_lens(lens: Lens, terms: int = 5) -> Lens:
    """In a model that all tools know, plumb_bob with so many `terms` or equidistant, if either is alike."""
    fits = (convert(lens) for convert in (partial(as_plumb_bob, terms=terms), as_equidistant))
    known = (f for f in fits if isinstance(f, KannalaBrandt) or (isinstance(f, Pinhole) and len(f.distortion) <= terms))
    return next((fit for fit in known if fit == lens or alike(lens, fit)), lens)


def camera_matrices(lens: Lens) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """CameraInfo's distortion_model, D, K and P, in a model that ROS's tools know wherever one will do."""
    return exact_matrices(lens if isinstance(lens, Pinhole) else standard_lens(lens))


def exact_matrices(lens: Lens) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    model, count = lens.model, _MODELS.get(lens.model, (Lens, 0))[1]
    if isinstance(lens, Pinhole):
        model, count = ("plumb_bob", 5) if len(lens.distortion) <= 5 else ("rational_polynomial", 8)
    projection = np.array([[lens.fx, 0, lens.cx, 0], [0, lens.fy, lens.cy, 0], [0, 0, 1, 0]], float)
    return model, np.array(lens.terms(count), float), projection[:, :3].ravel(), projection.ravel()
