"""Lenses as maps between pixels and unit rays.

Axes are optical (x right, y down, z forward), and the centre of the top-left pixel is (0, 0).
Whatever a lens cannot express comes out as NaN.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from fisheye3r_ros.geometry.lens.base import Equirectangular, Lens, pixel_grid
from fisheye3r_ros.geometry.lens.fitting import alike, as_equidistant, as_plumb_bob, fit_lens
from fisheye3r_ros.geometry.lens.polynomial import Fisheye624, KannalaBrandt, Pinhole
from fisheye3r_ros.geometry.lens.spheres import DoubleSphere, ExtendedUnified, Omni

__all__ = [
    "DoubleSphere",
    "Equirectangular",
    "ExtendedUnified",
    "Fisheye624",
    "KannalaBrandt",
    "Lens",
    "Omni",
    "Pinhole",
    "alike",
    "as_equidistant",
    "as_plumb_bob",
    "describe_lens",
    "described_lens",
    "fit_lens",
    "pixel_grid",
]


_KINDS = Pinhole, KannalaBrandt, Fisheye624, Omni, DoubleSphere, ExtendedUnified, Equirectangular


def describe_lens(lens: Lens) -> dict[str, Any]:
    """Plain values, as reports and saved maps hold them."""
    return {"model": lens.model, **asdict(lens)}


def described_lens(description: Mapping[str, Any]) -> Lens:
    kinds: dict[str, Any] = {kind.model: kind for kind in _KINDS}
    values = {**description, "distortion": tuple(description["distortion"])}
    return kinds[values.pop("model")](**values)
