"""Rigid motions and similarities as 4x4 matrices. `a_from_b` takes points in frame b to frame a."""

from __future__ import annotations

import numpy as np
from scipy.spatial.transform import Rotation

# REP 103: a body has x forward and z up, an optical frame z forward and y down.
BODY_FROM_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
_SKEW = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)  # takes a vector to the matrix of its cross product


def normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / (length(vectors)[..., None] + 1e-30)


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def compose(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    pose = np.zeros((*rotation.shape[:-2], 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, translation, 1
    return pose


def invert(pose: np.ndarray) -> np.ndarray:
    """The inverse of rigid poses (..., 4, 4)."""
    back = pose[..., :3, :3].swapaxes(-1, -2)
    return compose(back, -(back @ pose[..., :3, 3:])[..., 0])


def stretched(pose: np.ndarray, factor: float) -> np.ndarray:
    """The same pose in a unit that makes all lengths `factor` times as large."""
    return compose(pose[..., :3, :3], factor * pose[..., :3, 3])


def transform(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    moved = points @ pose[:3, :3].T
    for axis in range(3):  # broadcasting over rows of three is slow
        moved[..., axis] += pose[axis, 3]
    return moved


def from_quaternion(translation: np.ndarray, xyzw: np.ndarray) -> np.ndarray:
    return compose(Rotation.from_quat(xyzw).as_matrix(), translation)


def to_quaternion(pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Translation and xyzw quaternion."""
    return pose[..., :3, 3], Rotation.from_matrix(pose[..., :3, :3]).as_quat()


def from_step(step: np.ndarray) -> np.ndarray:
    """Poses from (..., 6) translations and rotation vectors."""
    rotation = Rotation.from_rotvec(step[..., 3:].reshape(-1, 3)).as_matrix()
    return compose(rotation.reshape(*step.shape[:-1], 3, 3), step[..., :3])


def to_step(pose: np.ndarray) -> np.ndarray:
    turn = Rotation.from_matrix(pose[..., :3, :3].reshape(-1, 3, 3)).as_rotvec()
    return np.concatenate([pose[..., :3, 3], turn.reshape(*pose.shape[:-2], 3)], -1)


def adjoint(pose: np.ndarray) -> np.ndarray:
    """The (..., 6, 6) matrices that carry a small step from the right of `pose` to its left."""
    rotation, result = pose[..., :3, :3], np.zeros((*pose.shape[:-2], 6, 6))
    result[..., :3, :3] = result[..., 3:, 3:] = rotation
    result[..., :3, 3:] = (pose[..., :3, 3] @ _SKEW).reshape(rotation.shape) @ rotation
    return result


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    u, _, vt = np.linalg.svd(matrix)
    u[..., 2] *= np.linalg.det(u @ vt)[..., None]
    return u @ vt


def fit_similarity(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scale and rigid pose for which `pose @ (scale * source)` is closest to `target`, both (..., N, 3).

    Umeyama, "Least-squares estimation of transformation parameters between two point patterns", 1991.
    """
    source_mean, target_mean = source.mean(-2, keepdims=True), target.mean(-2, keepdims=True)
    x, y = source - source_mean, target - target_mean
    covariance = y.swapaxes(-1, -2) @ x
    rotation = nearest_rotation(covariance)
    scale = (covariance * rotation).sum((-1, -2)) / ((x * x).sum((-1, -2)) + 1e-30)
    moved = scale[..., None] * (source_mean @ rotation.swapaxes(-1, -2))[..., 0, :]
    return scale, compose(rotation, target_mean[..., 0, :] - moved)
