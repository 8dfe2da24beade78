"""Bundle adjustment on rays, for a moving rig of any lenses.

A landmark is a corner of its host image and one unknown, its inverse range, so points at infinity and cameras that
only turn are ordinary cases. An error is the gap between the predicted and the seen ray, in the pixels of the lens
around the seen one. Nothing is ever divided by z, so rays past 90 degrees count like any other.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy import sparse

from fisheye3r_ros.geometry import lens_unknowns
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.solver import NormalEquations, cauchy
from fisheye3r_ros.geometry.transforms import adjoint, from_step, invert, length, nearest_rotation, normalised, to_step

WORST = 100.0  # pixels: the error of a match that the lens cannot see at all
# The errors of a camera's matches share causes (shutter, traffic), so against its priors they count as this many.
INDEPENDENT = 200
PRIOR_TOLERANCE = 2.0  # deviations past which a range prior stops being believed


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


@dataclass(frozen=True, eq=False)
class Beliefs:
    """What is free to move, and what holds it where the matches say nothing."""

    inverse_ranges: np.ndarray
    information: np.ndarray  # their inverse variances
    poses: Sequence[int]
    mounts: Mapping[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # a pose and six deviations
    lenses: Mapping[int, Lens] = field(default_factory=dict)
    strides: Sequence[tuple[int, int, float, float]] = ()  # two poses, the distance between them, and its deviation
    doubt: float = 1.0  # in the lenses' focal lengths and centres


class _Rays:
    """The rays of some pixels, and how they move with the pixel."""

    def __init__(self, lenses: Sequence[Lens], cameras: np.ndarray, pixels: np.ndarray) -> None:
        rays = np.empty((3, len(pixels), 3))
        self.cameras = cameras
        for camera, lens in enumerate(lenses):
            own = np.flatnonzero(cameras == camera)
            rays[:, own] = lens.unproject(pixels[own] + np.array([[[0, 0]], [[0.25, 0]], [[0, 0.25]]]))
        self.seen = np.isfinite(rays.sum((0, 2)))
        rays[:, ~self.seen] = np.eye(3)[:, None]
        self.rays, along_u, along_v = rays[0], 4 * (rays[1] - rays[0]), 4 * (rays[2] - rays[0])
        self.ray_by_pixel = np.stack([along_u, along_v], -1)  # (N, 3, 2)
        dual = np.stack([np.cross(along_v, self.rays), np.cross(self.rays, along_u)], 1)
        self.pixel_by_ray = dual / (np.einsum("ni,ni->n", dual[:, 0], along_u)[:, None, None] + 1e-30)  # (N, 2, 3)


class _Fit:
    """The errors of one state, with what their derivatives need."""

    def __init__(self, seen: Observations, state: Unknowns, hosts: _Rays, targets: _Rays) -> None:
        self.state, self.hosts, self.targets = state, hosts, targets
        host_pose, host_camera, target_pose, target_camera = seen.pairs.T
        self.mounts = state.mounts[np.c_[host_camera, target_camera]]
        if seen.lags is not None:
            self.mounts = seen.lags @ self.mounts
        host, target = (state.poses[np.c_[host_pose, target_pose]] @ self.mounts).swapaxes(0, 1)
        self.target_from_host = invert(target) @ host
        self.motion = np.repeat(self.target_from_host[:, :3], seen.counts, 0)
        self.inverse_ranges = state.inverse_ranges[seen.landmarks, None]
        turned = np.einsum("nij,nj->ni", self.motion[:, :, :3], hosts.rays[seen.landmarks])
        point = turned + self.inverse_ranges * self.motion[:, :, 3]
        self.stretch = length(point)[:, None] + 1e-12
        self.directions = point / self.stretch
        self.residuals = np.einsum("nij,nj->ni", targets.pixel_by_ray, self.directions)
        ahead = np.einsum("ni,ni->n", self.directions, targets.rays) > 0.5
        visible = ahead & targets.seen & hosts.seen[seen.landmarks]
        self.errors = np.where(visible, np.minimum(length(self.residuals), WORST), WORST)


class Bundle:
    """The least-squares problem. `tolerance` is the error in pixels past which a match loses its pull."""

    def __init__(self, seen: Observations, beliefs: Beliefs, start: Unknowns, tolerance: float = 1.0) -> None:
        self.seen, self.beliefs, self.tolerance = seen, beliefs, tolerance
        self._pair_of_match = np.repeat(np.arange(len(seen.pairs)), seen.counts)
        self._size = 0
        self._pose_columns = self._allot(len(start.poses), list(beliefs.poses), 6)
        self._mount_columns = self._allot(len(start.mounts), list(beliefs.mounts), 6)
        self._lens_columns = self._allot(len(start.lenses), list(beliefs.lenses), lens_unknowns.COUNT)
        self._last = _Fit(seen, start, *self._rays(start.lenses))

    def errors(self, state: Unknowns) -> np.ndarray:
        return self._fit(state).errors

    def information(self, state: Unknowns) -> np.ndarray:
        """The inverse variance that the matches alone give each inverse range."""
        fit = self._fit(state)
        by_range = np.einsum("nij,nj->ni", self._by_point(fit), fit.motion[:, :, 3])
        return np.bincount(self.seen.landmarks, length(by_range * self._weights(fit)) ** 2, len(self.seen.corners))

    def cost(self, state: Unknowns) -> float:
        matches = cauchy(self.errors(state) ** 2, self.tolerance)[0]
        calibration = sum(float(((gap / spread) ** 2).sum()) for _, gap, spread in self._calibration_gaps(state))
        strides = cauchy(self._stride_gaps(state)[0] ** 2, PRIOR_TOLERANCE)[0]
        return matches + self._range_prior(state)[0] + calibration + strides

    def linearise(self, state: Unknowns) -> NormalEquations:
        seen, fit = self.seen, self._fit(state)
        by_pair, by_range, residuals = self._jacobians(fit)
        pairs, width = len(seen.pairs), by_pair.shape[-1]

        # Sum over each pair of images in that pair's own few unknowns; the chain rule then costs little.
        rows = np.concatenate([by_pair, residuals[:, :, None]], -1).reshape(-1, width + 1)
        sums = np.array([rows[a:b].T @ rows[a:b] for a, b in pairwise([0, *2 * np.cumsum(seen.counts)])])
        chain = self._chain(fit)
        blocks = sparse.bsr_matrix((sums[:, :width, :width], np.arange(pairs), np.arange(pairs + 1)))
        shared, gradient = (chain.T @ (blocks.tocsr() @ chain)).toarray(), chain.T @ sums[:, :width, width].ravel()
        for columns, gap, spread in self._calibration_gaps(state):
            shared[columns, columns] += spread**-2
            gradient[columns] += gap * spread**-2
        gaps, slopes = self._stride_gaps(state)
        weighted = slopes.T * cauchy(gaps**2, PRIOR_TOLERANCE)[1]
        shared, gradient = shared + weighted @ slopes, gradient + weighted @ gaps

        count, order = len(seen.corners), np.argsort(seen.landmarks, kind="stable")
        starts = np.r_[0, np.cumsum(np.bincount(seen.landmarks, minlength=count))]
        products = np.einsum("ni,nik->nk", by_range, by_pair)[order, None]
        coupling = sparse.bsr_matrix((products, self._pair_of_match[order], starts), (count, pairs * width))
        _, held, gap = self._range_prior(state)
        scalars = held + np.bincount(seen.landmarks, length(by_range) ** 2, count)
        scalar_gradient = held * gap + np.bincount(seen.landmarks, np.einsum("ni,ni->n", by_range, residuals), count)
        return NormalEquations(shared, gradient, coupling.tocsr() @ chain, scalars, scalar_gradient)

    def moved(self, state: Unknowns, shared: np.ndarray, scalars: np.ndarray) -> Unknowns:
        step = np.append(shared, 0)  # what is fixed has column -1
        lenses = [
            lens_unknowns.moved(lens, step[self._lens_columns[camera]]) if camera in self.beliefs.lenses else lens
            for camera, lens in enumerate(state.lenses)
        ]
        poses = state.poses @ from_step(step[self._pose_columns])
        mounts = state.mounts @ from_step(step[self._mount_columns])
        for matrices, free in ((poses, list(self.beliefs.poses)), (mounts, list(self.beliefs.mounts))):
            # Each pose is the next one's first guess, and rounding would grow without bound along that chain.
            matrices[free, :3, :3] = nearest_rotation(matrices[free, :3, :3])
        return Unknowns(poses, mounts, tuple(lenses), np.maximum(state.inverse_ranges + scalars, 0))

    def _allot(self, count: int, free: list[int], width: int) -> np.ndarray:
        columns = np.full((count, width), -1)
        columns[free] = self._size + np.arange(len(free) * width).reshape(-1, width)
        self._size += len(free) * width
        return columns

    def _rays(self, lenses: Sequence[Lens]) -> tuple[_Rays, _Rays]:
        seen = self.seen
        hosts = _Rays(lenses, seen.corner_cameras, seen.corners)
        return hosts, _Rays(lenses, seen.pairs[self._pair_of_match, 3], seen.pixels)

    def _fit(self, state: Unknowns) -> _Fit:
        if state is not self._last.state:
            rays = self._rays(state.lenses) if self.beliefs.lenses else (self._last.hosts, self._last.targets)
            self._last = _Fit(self.seen, state, *rays)
        return self._last

    def _weights(self, fit: _Fit) -> np.ndarray:
        return np.sqrt(cauchy(fit.errors**2, self.tolerance)[1] * (fit.errors < WORST))[:, None]

    @staticmethod
    def _by_point(fit: _Fit) -> np.ndarray:
        return (fit.targets.pixel_by_ray - fit.residuals[:, :, None] * fit.directions[:, None]) / fit.stretch[:, None]

    def _jacobians(self, fit: _Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Weighted derivatives by a pair's motion and its two lenses, and by the inverse range; weighted residuals."""
        weights = self._weights(fit)
        by_point = self._by_point(fit) * weights[:, None]
        by_pair = [by_point * fit.inverse_ranges[:, None], np.cross((fit.directions * fit.stretch)[:, None], by_point)]
        if self.beliefs.lenses:
            landmarks = self.seen.landmarks
            by_corner = by_point @ fit.motion[:, :, :3] @ fit.hosts.ray_by_pixel[landmarks]
            host = self._by_lens(fit.state, fit.hosts.cameras, fit.hosts.rays)[landmarks]
            # At the seen ray instead, the steps would shrink errors as angles, which a longer lens always does.
            target = self._by_lens(fit.state, fit.targets.cameras, fit.directions)
            by_pair += [-by_corner @ host, target * weights[:, None]]
        by_range = np.einsum("nij,nj->ni", by_point, fit.motion[:, :, 3])
        return np.concatenate(by_pair, -1), by_range, fit.residuals * weights

    def _by_lens(self, state: Unknowns, cameras: np.ndarray, rays: np.ndarray) -> np.ndarray:
        result = np.zeros((len(rays), 2, lens_unknowns.COUNT))
        for camera in self.beliefs.lenses:
            result[cameras == camera] = lens_unknowns.jacobian(state.lenses[camera], rays[cameras == camera])
        return result

    def _chain(self, fit: _Fit) -> sparse.csr_matrix:
        """How each pair's own unknowns move with the shared ones."""
        host_pose, host_camera, target_pose, target_camera = self.seen.pairs.T
        (host_from_rig, target_from_rig), pairs = invert(fit.mounts).swapaxes(0, 1), len(host_pose)
        blocks = [
            (0, self._pose_columns[host_pose], adjoint(fit.target_from_host @ host_from_rig)),
            (0, self._pose_columns[target_pose], -adjoint(target_from_rig)),
            (0, self._mount_columns[host_camera], adjoint(fit.target_from_host)),
            (0, self._mount_columns[target_camera], -np.eye(6)),
        ]
        width = 6
        for cameras in (host_camera, target_camera) if self.beliefs.lenses else ():
            blocks.append((width, self._lens_columns[cameras], np.eye(lens_unknowns.COUNT)))
            width += lens_unknowns.COUNT
        entries = []
        for first, columns, block in blocks:
            rows = width * np.arange(pairs)[:, None] + first + np.arange(columns.shape[1])
            entries.append(np.reshape(np.broadcast_arrays(block, rows[:, :, None], columns[:, None]), (3, -1)))
        values, rows, columns = np.concatenate(entries, 1)
        used = (columns >= 0) & (values != 0)
        where = rows[used].astype(int), columns[used].astype(int)
        return sparse.csr_matrix((values[used], where), (pairs * width, self._size))

    def _range_prior(self, state: Unknowns) -> tuple[float, np.ndarray, np.ndarray]:
        gap = state.inverse_ranges - self.beliefs.inverse_ranges
        cost, weights = cauchy(self.beliefs.information * gap**2, PRIOR_TOLERANCE)
        return cost, weights * self.beliefs.information, gap

    def _stride_gaps(self, state: Unknowns) -> tuple[np.ndarray, np.ndarray]:
        """How many deviations each distance is too long, and the derivatives of that by the shared unknowns."""
        gaps, slopes = np.zeros(len(self.beliefs.strides)), np.zeros((len(self.beliefs.strides), self._size + 1))
        for row, (start, end, distance, deviation) in enumerate(self.beliefs.strides):
            shift = state.poses[end, :3, 3] - state.poses[start, :3, 3]
            gaps[row] = (length(shift) - distance) / deviation
            for pose, direction in ((start, -normalised(shift)), (end, normalised(shift))):
                slopes[row, self._pose_columns[pose, :3]] = direction @ state.poses[pose, :3, :3] / deviation
        return gaps, slopes[:, :-1]

    def _calibration_gaps(self, state: Unknowns) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Columns, distance from the belief and deviation, for each free mount and lens."""
        gaps = [
            (camera, self._mount_columns[camera], to_step(invert(mount) @ state.mounts[camera]), spread)
            for camera, (mount, spread) in self.beliefs.mounts.items()
        ]
        for camera, lens in self.beliefs.lenses.items():
            gap = lens_unknowns.values(state.lenses[camera]) - lens_unknowns.values(lens)
            gaps.append((camera, self._lens_columns[camera], gap, lens_unknowns.spread(lens, gap, self.beliefs.doubt)))
        matches = np.bincount(self.seen.pairs[:, 3], self.seen.counts, len(state.mounts))
        firmness = np.sqrt(np.maximum(1, matches / INDEPENDENT))
        return [(columns, gap, spread / firmness[camera]) for camera, columns, gap, spread in gaps]
