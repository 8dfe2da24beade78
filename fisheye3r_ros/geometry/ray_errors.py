"""The errors of matches between the images of a moving rig, and their derivatives.

A landmark is a corner of its host image and one unknown, its inverse range, so points at infinity and cameras that
only turn are ordinary cases. An error is the gap between the predicted and the seen ray, in the pixels of the lens
around the seen one. Nothing is ever divided by z, so rays past 90 degrees count like any other.

Matches run along the last axis of what is computed here, where NumPy is several times as fast.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fisheye3r_ros.geometry import lens_unknowns
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.solver import cauchy
from fisheye3r_ros.geometry.transforms import invert

WORST = 100.0  # pixels: the error of a match that the lens cannot see at all
_PROBES = np.array([[0, 0.25, 0], [0, 0, 0.25]])[..., None]  # a pixel, and steps along u and v


@dataclass(frozen=True, eq=False)
class Unknowns:
    poses: np.ndarray  # (F, 4, 4) map_from_rig
    mounts: np.ndarray  # (C, 4, 4) rig_from_camera
    lenses: tuple[Lens, ...]
    inverse_ranges: np.ndarray  # (L,)


@dataclass(frozen=True, eq=False)
class Observations:
    """Matches, grouped by the pair of images that they join."""

    pairs: np.ndarray  # (P, 4): host pose, host camera, target pose, target camera
    counts: np.ndarray  # (P,) matches in each pair
    landmarks: np.ndarray  # (N,)
    pixels: np.ndarray  # (N, 2) in the target
    corners: np.ndarray  # (L, 2) in the host
    corner_cameras: np.ndarray  # (L,)
    lags: np.ndarray | None = None  # (P, 2, 4, 4) how far the rig had gone on when host and target were taken

    @cached_property
    def pair_of_match(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.pairs)), self.counts)


class Rays:
    """The (3, N) rays of some pixels and, with `slopes`, how they move with the pixel."""

    def __init__(self, lenses: Sequence[Lens], cameras: np.ndarray, pixels: np.ndarray, slopes: bool) -> None:
        self.cameras, probes = cameras, _PROBES[:, : 3 if slopes else 1]
        rays = np.empty((probes.shape[1], 3, len(pixels)))
        for camera, lens in enumerate(lenses):
            if len(own := np.flatnonzero(cameras == camera)):
                probed = np.ascontiguousarray(pixels.take(own, 0).T)[:, None] + probes
                rays[:, :, own] = lens.unproject(probed.transpose(1, 2, 0)).swapaxes(1, 2)
        self.seen = np.isfinite(rays.sum((0, 1)))
        rays[:, :, ~self.seen] = np.eye(3)[: len(rays), :, None]
        self.rays, self.ray_by_pixel = rays[0], 4 * (rays[1:] - rays[0])  # the latter is (2, 3, N)

    @cached_property
    def pixel_by_ray(self) -> np.ndarray:
        along_u, along_v = self.ray_by_pixel
        dual = np.array([_cross(along_v, self.rays), _cross(self.rays, along_u)])
        return dual / (_dot(dual[0], along_u) + 1e-30)


class Fit:
    """The errors of one state."""

    def __init__(self, seen: Observations, state: Unknowns, hosts: Rays, targets: Rays) -> None:
        self.seen, self.state, self.hosts, self.targets = seen, state, hosts, targets
        self.mounts = state.mounts[seen.pairs[:, 1::2]]  # (P, 2, 4, 4) of host and target
        if seen.lags is not None:
            self.mounts = seen.lags @ self.mounts
        host, target = (state.poses[seen.pairs[:, ::2]] @ self.mounts).swapaxes(0, 1)
        self.target_from_host = invert(target) @ host
        motion = self.target_from_host[:, :3].transpose(1, 2, 0).take(seen.pair_of_match, -1, mode="clip")
        self._turn, self._shift = motion[:, :3], motion[:, 3]
        self._nearness = state.inverse_ranges.take(seen.landmarks)
        self._points = _dot(self._turn, hosts.rays.take(seen.landmarks, -1)) + self._nearness * self._shift
        self._shrink = 1 / (np.sqrt(_dot(self._points, self._points)) + 1e-12)
        self._directions = self._points * self._shrink
        self._residuals = _dot(targets.pixel_by_ray, self._directions)
        visible = (_dot(self._directions, targets.rays) > 0.5) & targets.seen & hosts.seen.take(seen.landmarks)
        self.errors = np.where(visible, np.minimum(np.sqrt(_dot(self._residuals, self._residuals)), WORST), WORST)

    def by_range(self, tolerance: float) -> np.ndarray:
        """(2, N) weighted derivatives by the inverse range."""
        return _dot(self._by_point(self._weights(tolerance)), self._shift)

    def derivatives(self, tolerance: float, lenses: Collection[int]) -> tuple[np.ndarray, np.ndarray]:
        """The same, and (2, K, N): by a pair's motion, by its two lenses if any are free, and then the residuals."""
        weights, count = self._weights(tolerance), lens_unknowns.COUNT if lenses else 0
        by_point, rows = self._by_point(weights), np.empty((2, 6 + 2 * count + 1, len(weights)))
        np.multiply(by_point, self._nearness, out=rows[:, :3])
        rows[:, 3:6] = [_cross(self._points, row) for row in by_point]
        if lenses:
            hosts, landmarks = self.hosts, self.seen.landmarks
            by_ray = np.einsum("ijn,jkn->ikn", by_point, self._turn)
            by_corner = np.einsum("ikn,jkn->ijn", by_ray, hosts.ray_by_pixel.take(landmarks, -1))
            by_host = self._by_lens(lenses, hosts.cameras, hosts.rays).take(landmarks, -1)
            np.einsum("ijn,jkn->ikn", -by_corner, by_host, out=rows[:, 6 : 6 + count])
            # At the seen ray instead, the steps would shrink errors as angles, which a longer lens always does.
            by_target = self._by_lens(lenses, self.targets.cameras, self._directions)
            np.multiply(by_target, weights, out=rows[:, 6 + count : -1])
        rows[:, -1] = self._residuals * weights
        return _dot(by_point, self._shift), rows

    def _weights(self, tolerance: float) -> np.ndarray:
        return np.sqrt(cauchy(self.errors**2, tolerance)[1] * (self.errors < WORST))

    def _by_point(self, weights: np.ndarray) -> np.ndarray:
        return (self.targets.pixel_by_ray - self._residuals[:, None] * self._directions) * (self._shrink * weights)

    def _by_lens(self, free: Collection[int], cameras: np.ndarray, rays: np.ndarray) -> np.ndarray:
        values = np.zeros((lens_unknowns.COUNT, len(self.state.lenses)))
        for camera in free:
            values[:, camera] = lens_unknowns.values(self.state.lenses[camera])
        return lens_unknowns.jacobian(values.take(cameras, -1), rays)


def _dot(rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...in,in->...n", rows, vectors)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])
