"""Poses that each have a scale of their own, held together by measured motions: a Sim(3) pose graph.

Strasdat, Montiel and Davison, "Scale drift-aware large scale monocular SLAM", 2010.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from fisheye3r_ros.geometry.transforms import from_step, invert, to_step

WIDTH = 7  # a step, and a log scale


@dataclass(frozen=True, eq=False)
class Similarities:
    poses: np.ndarray  # (N, 4, 4)
    log_scales: np.ndarray  # (N,) by which each pose's surroundings have grown


@dataclass(frozen=True, eq=False)
class Edges:
    ends: np.ndarray  # (E, 2)
    motions: np.ndarray  # (E, 4, 4) the second pose seen from the first, in the first's unit
    log_ratios: np.ndarray  # (E,) the second's log scale less the first's
    deviations: np.ndarray  # (E, 7)


@dataclass(frozen=True, eq=False)
class _Equations:
    jacobian: sparse.csc_matrix
    residuals: np.ndarray
    free: np.ndarray

    def solve(self, damping: float) -> tuple[np.ndarray, np.ndarray]:
        normal, steps = self.jacobian.T @ self.jacobian, np.zeros(self.free.shape)
        # A long chain bends very easily, and the usual damping would stiffen it.
        normal += sparse.diags(damping**2 * normal.diagonal() + 1e-9)
        steps[self.free] = spsolve(normal.tocsc(), -self.jacobian.T @ self.residuals)
        return steps[:, :6], steps[:, 6]


class PoseGraph:
    """The least-squares problem. `free` is (N, 7), and true for each unknown that may change."""

    def __init__(self, edges: Edges, free: np.ndarray) -> None:
        self.edges, self.free = edges, free

    def cost(self, state: Similarities) -> float:
        return float((self._fit(state)[0] ** 2).sum())

    def linearise(self, state: Similarities) -> _Equations:
        residuals, motions = self._fit(state)
        ends, turn, shift = self.edges.ends, motions[:, :3, :3], motions[:, :3, 3]
        shrink = np.exp(-state.log_scales[ends[:, 0], None, None])
        blocks = np.zeros((len(ends), WIDTH, 2, WIDTH))
        first, second = blocks[:, :, 0], blocks[:, :, 1]
        first[:, :3, :3], second[:, :3, :3] = -shrink * np.eye(3), shrink * turn
        first[:, :3, 3:6], first[:, :3, 6] = np.cross(np.eye(3), shift[:, None]), -shift
        first[:, 3:6, 3:6], second[:, 3:6, 3:6] = -turn.swapaxes(1, 2), np.eye(3)
        first[:, 6, 6], second[:, 6, 6] = -1, 1
        blocks /= self.edges.deviations[:, :, None, None]
        layout = blocks.swapaxes(1, 2).reshape(-1, WIDTH, WIDTH), ends.ravel(), 2 * np.arange(len(ends) + 1)
        jacobian = sparse.bsr_matrix(layout, (residuals.size, self.free.size)).tocsc()
        return _Equations(jacobian[:, self.free.ravel()], residuals.ravel(), self.free)

    def moved(self, state: Similarities, shared: np.ndarray, scalars: np.ndarray) -> Similarities:
        return Similarities(state.poses @ from_step(shared), state.log_scales + scalars)

    def _fit(self, state: Similarities) -> tuple[np.ndarray, np.ndarray]:
        """The weighted residuals, and the motions that the state implies."""
        edges, (first, second) = self.edges, self.edges.ends.T
        motions = invert(state.poses[first]) @ state.poses[second]
        motions[:, :3, 3] *= np.exp(-state.log_scales[first, None])
        gaps = np.c_[
            motions[:, :3, 3] - edges.motions[:, :3, 3],
            to_step(invert(edges.motions) @ motions)[:, 3:],
            state.log_scales[second] - state.log_scales[first] - edges.log_ratios,
        ]
        return gaps / edges.deviations, motions
