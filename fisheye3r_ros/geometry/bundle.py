"""Bundle adjustment on rays, for a moving rig of any lenses: the matches' errors and what is believed beforehand."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from fisheye3r_ros.geometry import lens_unknowns
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.ray_errors import Fit, Observations, Rays, Unknowns
from fisheye3r_ros.geometry.solver import NormalEquations, Sparsity, cauchy
from fisheye3r_ros.geometry.transforms import adjoint, from_step, invert, length, normalised, to_step

# The errors of a camera's matches share causes (shutter, traffic), so against its priors they count as this many.
INDEPENDENT = 200
PRIOR_TOLERANCE = 2.0  # deviations past which a range prior stops being believed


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


class Bundle:
    """The least-squares problem. `tolerance` is the error in pixels past which a match loses its pull."""

    def __init__(self, seen: Observations, beliefs: Beliefs, start: Unknowns, tolerance: float = 1.0) -> None:
        self.seen, self.beliefs, self.tolerance = seen, beliefs, tolerance
        self._size = 0
        self._pose_columns = self._allot(len(start.poses), list(beliefs.poses), 6)
        self._mount_columns = self._allot(len(start.mounts), list(beliefs.mounts), 6)
        self._lens_columns = self._allot(len(start.lenses), list(beliefs.lenses), lens_unknowns.COUNT)
        matches = np.bincount(seen.pairs[:, 3], seen.counts, len(start.mounts))
        self._firmness = np.sqrt(np.maximum(1, matches / INDEPENDENT))
        self._last = Fit(seen, start, *self._rays(start.lenses))

    def errors(self, state: Unknowns) -> np.ndarray:
        return self._fit(state).errors

    def information(self, state: Unknowns) -> np.ndarray:
        """The inverse variance that the matches alone give each inverse range."""
        return self._per_landmark((self._fit(state).by_range(self.tolerance) ** 2).sum(0))

    def cost(self, state: Unknowns) -> float:
        matches = cauchy(self.errors(state) ** 2, self.tolerance)[0]
        calibration = sum(float(((gap / spread) ** 2).sum()) for _, gap, spread in self._calibration_gaps(state))
        strides = cauchy(self._stride_gaps(state)[0] ** 2, PRIOR_TOLERANCE)[0] if self.beliefs.strides else 0
        return matches + self._range_prior(state)[0] + calibration + strides

    def linearise(self, state: Unknowns) -> NormalEquations:
        fit, sparsity = self._fit(state), self._sparsity
        chain = self._chain(fit)
        sums, coupling, scalars, scalar_gradient = self._products(fit, chain)
        shared, gradient = sparsity.summed(chain, sums)
        for columns, gap, spread in self._calibration_gaps(state):
            shared[columns, columns] += spread**-2
            gradient[columns] += gap * spread**-2
        if self.beliefs.strides:
            gaps, slopes = self._stride_gaps(state)
            weighted = slopes.T * cauchy(gaps**2, PRIOR_TOLERANCE)[1]
            shared, gradient = shared + weighted @ slopes, gradient + weighted @ gaps

        _, held, gap = self._range_prior(state)
        return NormalEquations(
            shared, gradient, sparsity.blocks(coupling), scalars + held, scalar_gradient + held * gap
        )

    def moved(self, state: Unknowns, shared: np.ndarray, scalars: np.ndarray) -> Unknowns:
        lenses = [
            lens_unknowns.moved(lens, shared[self._lens_columns[camera]]) if camera in self.beliefs.lenses else lens
            for camera, lens in enumerate(state.lenses)
        ]
        poses, mounts = state.poses.copy(), state.mounts.copy()
        for matrices, columns in ((poses, self._pose_columns), (mounts, self._mount_columns)):
            if (free := columns[:, 0] >= 0).any():
                moved = matrices[free] @ from_step(shared[columns[free]])
                # Each pose is the next one's first guess, and rounding would grow without bound along that chain.
                turns = moved[:, :3, :3]
                moved[:, :3, :3] = 1.5 * turns - 0.5 * turns @ turns.swapaxes(1, 2) @ turns
                matrices[free] = moved
        return Unknowns(poses, mounts, tuple(lenses), np.maximum(state.inverse_ranges + scalars, 0))

    def _products(self, fit: Fit, chain: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Of the derivatives: each pair's sums, each match's coupling, and each landmark's information and gradient."""
        by_range, rows = fit.derivatives(self.tolerance, self.beliefs.lenses)
        products = np.einsum("in,ikn->kn", by_range, rows)
        # Sum over each pair of images in that pair's own few unknowns; the chain rule then costs little.
        sums = np.empty((len(chain), len(products) - 1, len(products)))
        coupling, both = np.empty((chain.shape[1], products.shape[1])), np.empty((2, len(products), len(products)))
        along_u, along_v = both[:, :-1]
        for pair, (start, end) in enumerate(pairwise([0, *np.cumsum(self.seen.counts).tolist()])):
            own = rows[:, :, start:end]
            np.matmul(own, own.swapaxes(1, 2), out=both)
            np.add(along_u, along_v, out=sums[pair])
            np.matmul(chain[pair], products[:-1, start:end], out=coupling[:, start:end])
        return sums, coupling, self._per_landmark((by_range**2).sum(0)), self._per_landmark(products[-1])

    def _allot(self, count: int, free: list[int], width: int) -> np.ndarray:
        """What is fixed has column -1."""
        columns = np.full((count, width), -1)
        columns[free] = self._size + np.arange(len(free) * width).reshape(-1, width)
        self._size += len(free) * width
        return columns

    def _rays(self, lenses: Sequence[Lens]) -> tuple[Rays, Rays]:
        seen = self.seen
        hosts = Rays(lenses, seen.corner_cameras, seen.corners, slopes=bool(self.beliefs.lenses))
        return hosts, Rays(lenses, seen.pairs[:, 3].take(seen.pair_of_match), seen.pixels, slopes=True)

    def _fit(self, state: Unknowns) -> Fit:
        if state is not self._last.state:
            rays = self._rays(state.lenses) if self.beliefs.lenses else (self._last.hosts, self._last.targets)
            self._last = Fit(self.seen, state, *rays)
        return self._last

    def _per_landmark(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.seen.landmarks, values, len(self.seen.corners))

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        """Each pair's columns, for those kinds of unknown that are free in any pair."""
        host_pose, host_camera, target_pose, target_camera = self.seen.pairs.T
        kinds = {
            "host pose": self._pose_columns[host_pose],
            "target pose": self._pose_columns[target_pose],
            "host mount": self._mount_columns[host_camera],
            "target mount": self._mount_columns[target_camera],
            "lenses": np.hstack([self._lens_columns[host_camera], self._lens_columns[target_camera]]),
        }
        return {kind: columns for kind, columns in kinds.items() if columns.max() >= 0}

    @cached_property
    def _sparsity(self) -> Sparsity:
        seen = self.seen
        columns = np.hstack([np.empty((len(seen.pairs), 0), int), *self._columns.values()])
        return Sparsity(columns, self._size, seen.pair_of_match, seen.landmarks, len(seen.corners))

    def _chain(self, fit: Fit) -> np.ndarray:
        """(P, columns, own unknowns): how each pair's own unknowns move with the shared ones that it touches."""
        motions: dict[str, Callable[[], np.ndarray]] = {
            "host pose": lambda: adjoint(fit.target_from_host @ invert(fit.mounts[:, 0])),
            "target pose": lambda: -adjoint(invert(fit.mounts[:, 1])),
            "host mount": lambda: adjoint(fit.target_from_host),
            "target mount": lambda: -np.eye(6),
        }
        lenses = 2 * lens_unknowns.COUNT if self.beliefs.lenses else 0
        chain = np.zeros((len(fit.mounts), sum(columns.shape[1] for columns in self._columns.values()), 6 + lenses))
        for number, kind in enumerate(self._columns):
            if kind in motions:
                chain[:, 6 * number : 6 * number + 6, :6] = motions[kind]().swapaxes(-1, -2)
            else:
                chain[:, 6 * number :, 6:] = np.eye(lenses)
        return chain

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
        return [(columns, gap, spread / self._firmness[camera]) for camera, columns, gap, spread in gaps]
