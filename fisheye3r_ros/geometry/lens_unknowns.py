"""A Kannala-Brandt lens as eight unknowns: log focal length, log aspect, cx, cy, and k1 to k4.

Four coefficients follow a pinhole's tangent as well as a fisheye's curve, so every unknown lens is solved in this form.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fisheye3r_ros.geometry.lens import KannalaBrandt, Lens

COUNT = 8


def as_kannala_brandt(lens: Lens) -> KannalaBrandt:
    """A fisheye with all four coefficients, or an ideal pinhole through the series of the tangent."""
    terms = (*lens.distortion, 0, 0, 0, 0) if isinstance(lens, KannalaBrandt) else (1 / 3, 2 / 15, 17 / 315, 0.04)
    return KannalaBrandt(lens.width, lens.height, lens.fx, lens.fy, lens.cx, lens.cy, terms[:4])


def values(lens: Lens) -> np.ndarray:
    return np.array([np.log(lens.fx), np.log(lens.fy / lens.fx), lens.cx, lens.cy, *lens.distortion])


def spread(lens: Lens, gap: np.ndarray, doubt: float) -> np.ndarray:
    """How far from a first guess each unknown may be expected to lie, on the side of `gap`.

    Whatever the model cannot explain costs fewer pixels through a shorter lens, so doubt never reaches that way.
    """
    centre = 0.005 * lens.width * doubt
    return np.array([0.1 * (doubt if gap[0] > 0 else 1), 0.002, centre, centre, 0.3, 0.1, 0.04, 0.03])


def moved(lens: Lens, step: np.ndarray) -> Lens:
    focal, aspect, cx, cy, *terms = (values(lens) + step).tolist()
    fx, fy = np.exp(np.clip([focal, focal + aspect], 0, 12)).tolist()
    return replace(lens, fx=fx, fy=fy, cx=cx, cy=cy, distortion=tuple(terms))


def jacobian(unknowns: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """How the pixels of fixed (3, N) `rays` move with the (8, N) `values` of their lenses: (2, 8, N)."""
    aside = np.sqrt(rays[0] ** 2 + rays[1] ** 2) + 1e-12
    angle, result = np.arctan2(aside, rays[2]), np.zeros((2, COUNT, len(aside)))
    result[:, 0] = term = rays[:2] * np.exp([unknowns[0], unknowns[0] + unknowns[1]]) * (angle / aside)
    for column in range(4, COUNT):
        result[:, column] = term = term * angle**2
        result[:, 0] += unknowns[column] * term
    result[1, 1] = result[1, 0]
    result[0, 2] = result[1, 3] = 1
    return result
