"""The errors of a reconstruction, as Fisheye3R (arXiv 2603.28896) reports them. Angles are in degrees."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

from fisheye3r_ros.geometry.transforms import fit_similarity, invert, length, to_step, transform

POSE_LIMIT = 30
FIELD_LIMIT = 10


def auc(errors: np.ndarray, limit: float) -> float:
    """The area under the share of errors below a threshold, as that goes from 0 to `limit`. NaN is a miss."""
    return float(np.nan_to_num(1 - np.asarray(errors) / limit).clip(min=0).mean())


def degrees_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.degrees(np.arctan2(length(np.cross(a, b)), (a * b).sum(-1)))


def pair_errors(estimated: np.ndarray, true: np.ndarray, least_baseline: float = 0) -> np.ndarray:
    """(pairs, 2): for each ordered pair of (N, 4, 4) poses, the error of the turn and of the way from one to the other.

    A true way of `least_baseline` or less has no direction to miss. An estimate that stays put misses by 90 degrees.
    """
    first, second = np.nonzero(~np.eye(len(true), dtype=bool))
    ours, theirs = (invert(poses[first]) @ poses[second] for poses in (estimated, true))
    rotation = np.degrees(length(to_step(invert(theirs) @ ours)[:, 3:]))
    direction = np.where(length(ours[:, :3, 3]) > 0, degrees_between(ours[:, :3, 3], theirs[:, :3, 3]), 90)
    return np.column_stack([rotation, direction * (length(theirs[:, :3, 3]) > least_baseline)])


def pose_auc(errors: np.ndarray) -> float:
    """AUC@30 of the larger of each pair's two errors."""
    return auc(errors.max(1), POSE_LIMIT)


def abs_rel(depth: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """The mean relative error after one median scale, and that scale, over the pixels where neither is NaN."""
    ratios = depth / true
    ratios = ratios[np.isfinite(ratios)]
    if not len(ratios):
        return np.nan, np.nan
    scale = np.median(ratios)
    return float(abs(ratios / scale - 1).mean()), float(scale)


def aligned(points: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(N, 3) points, less those that are NaN, after the similarity that brings each closest to its true one."""
    known = np.isfinite(points).all(-1)
    scale, pose = fit_similarity(points[known], true[known])
    return transform(pose, scale * points[known])


def chamfer(points: np.ndarray, true: np.ndarray) -> float:
    """The mean of accuracy and completeness: the mean distances from each cloud to the nearest point of the other."""
    return float(np.mean([cKDTree(to).query(start)[0].mean() for start, to in ((points, true), (true, points))]))


def field_of_view(rays: np.ndarray, imaged: np.ndarray) -> np.ndarray:
    """The angles that the middle row and the middle column of a grid of rays sweep where it is `imaged`.

    They are summed in a few strides, so that they may pass 180 degrees and yet do not grow with noise.
    """
    row, column = (side // 2 for side in imaged.shape)
    fields = []
    for line in (rays[row][imaged[row]], rays[:, column][imaged[:, column]]):
        stops = line[np.linspace(0, len(line) - 1, 5).round().astype(int)] if len(line) else np.full((2, 3), np.nan)
        fields.append(degrees_between(stops[:-1], stops[1:]).sum())
    return np.array(fields)


def field_auc(estimated: np.ndarray, true: np.ndarray) -> float:
    """AUC@10 of fields of view."""
    return auc(abs(estimated - true), FIELD_LIMIT)
