"""Lenses fitted to rays, and one model's lens in the terms of another."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from fisheye3r_ros.geometry.lens.base import Lens, pixel_grid
from fisheye3r_ros.geometry.lens.polynomial import KannalaBrandt, Pinhole, tangential
from fisheye3r_ros.geometry.transforms import length

ALIKE = 0.5  # pixels by which two lenses may differ anywhere in the image, and still stand for each other
_GRID = 33


def fit_lens(
    rays: np.ndarray, width: int, height: int, valid: np.ndarray | None = None, *, fisheye: bool = True, terms: int = 1
) -> Lens:
    """The square-pixel lens closest to a (rows, columns, 3) grid of rays over a `width` x `height` image.

    A fisheye gets `terms` Kannala-Brandt coefficients; any other lens is an ideal pinhole.
    """
    usable = np.isfinite(rays).all(-1) & (True if valid is None else valid) & (fisheye | (rays[..., 2] > 0.1))
    pixels, (x, y, z) = pixel_grid(rays.shape[0], rays.shape[1], width, height)[usable], rays[usable].T.astype(float)
    aside = np.hypot(x, y) + 1e-12
    angle = np.arctan2(aside, z)
    radii = angle[:, None] ** (1 + 2 * np.arange(terms + 1)) if fisheye else np.tan(angle)[:, None]
    # Pixels are linear in the centre, the focal length, and the focal length times each coefficient.
    radial = np.stack([x / aside, y / aside], -1)[:, :, None] * radii[:, None, :]
    design = np.concatenate([np.broadcast_to(np.eye(2), (len(x), 2, 2)), radial], -1)
    cx, cy, focal, *scaled = np.linalg.lstsq(design.reshape(-1, design.shape[-1]), pixels.ravel(), rcond=None)[
        0
    ].tolist()
    kind = KannalaBrandt if fisheye else Pinhole
    return kind(width, height, focal, focal, cx, cy, tuple(k / (focal or 1) for k in scaled))


@lru_cache(maxsize=64)
def as_plumb_bob(lens: Lens, terms: int = 5) -> Lens:
    """The lens with radial-tangential distortion of at most `terms` coefficients if that is alike, or else itself."""
    if isinstance(lens, Pinhole) and len(lens.distortion) <= terms:
        return lens
    plane, rays = _samples(lens)
    if not len(rays) or rays[:, 2].min() < 0.1:
        return lens
    ideal = rays[:, :2] / rays[:, 2:]
    r2, (x, y) = (ideal**2).sum(1, keepdims=True), ideal.T
    skews = [np.stack(tangential(x, y, *unit), -1) for unit in ((1, 0), (0, 1))]
    effects = [ideal, ideal * r2, ideal * r2**2, *skews, ideal * r2**3]
    fits = (_fitted(Pinhole, lens, plane, effects[: 1 + count]) for count in range(4, terms + 1))
    return next((fit for fit in fits if alike(lens, fit)), lens)


@lru_cache(maxsize=64)
def as_equidistant(lens: Lens) -> Lens:
    """The closest Kannala-Brandt lens, which need not be alike."""
    if isinstance(lens, KannalaBrandt):
        return lens
    plane, rays = _samples(lens)
    ideal = KannalaBrandt(1, 1, 1, 1, 0, 0).project(rays)
    angle2 = (ideal**2).sum(1, keepdims=True)
    return _fitted(KannalaBrandt, lens, plane, [ideal * angle2**power for power in range(5)])


def alike(lens: Lens, other: Lens) -> bool:
    rays = _samples(lens)[1]
    return bool((length(other.project(rays) - lens.project(rays)) <= ALIKE).all())


def _samples(lens: Lens) -> tuple[np.ndarray, np.ndarray]:
    """Image coordinates in focal lengths from corner to corner, wherever the lens has a ray, and those rays."""
    u, v = np.linspace(0, lens.width - 1, _GRID), np.linspace(0, lens.height - 1, _GRID)
    pixels = np.stack(np.meshgrid(u, v), -1).reshape(-1, 2)
    rays = lens.unproject(pixels)
    seen = rays[:, 2] > np.cos(np.radians(115))  # further out lie the black corners of a circular image
    return ((pixels - (lens.cx, lens.cy)) / (lens.fx, lens.fy))[seen], rays[seen]


def _fitted(kind: type[Pinhole | KannalaBrandt], lens: Lens, plane: np.ndarray, effects: list[np.ndarray]) -> Lens:
    """`plane` is linear in the `effects` of the focal length and of each coefficient."""
    design = np.stack([effect.ravel() for effect in effects], -1)
    gain, *scaled = np.linalg.lstsq(design, plane.ravel(), rcond=None)[0].tolist()
    terms = tuple(round(term / (gain or 1), 12) + 0.0 for term in scaled)
    return kind(lens.width, lens.height, gain * lens.fx, gain * lens.fy, lens.cx, lens.cy, terms)
