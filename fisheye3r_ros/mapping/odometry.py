"""Carrying an estimate forward by one keyframe: the step that the tracker and the back end share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fisheye3r_ros.geometry.grids import nearest, spread_over
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.landmarks import Fix, Landmarks
from fisheye3r_ros.mapping.tracks import Matches, Shot


def nearness_field(estimate: Estimate, camera: str, tracks: Sequence[Matches], pose: np.ndarray) -> np.ndarray:
    """A coarse grid of inverse range over a picture, from its landmarks or else from the newest ones of any camera."""
    lens = estimate.lenses[camera]
    pixels, nearness, _ = estimate.sightings(tracks, pose @ estimate.mounts[camera])
    if len(pixels) >= 5:
        return spread_over(pixels, nearness, (lens.width, lens.height))
    newest = next(reversed(estimate.landmarks.values()), None)
    return np.full((1, 1), np.median(newest.inverse_range) if newest else 1, np.float32)


def nearness_grid(estimate: Estimate, shot: Shot, camera: str) -> np.ndarray:
    """Inverse range over a keyframe's picture: the network's if it saw that, else the landmarks'."""
    if surface := shot.surfaces.get(camera):
        return surface.inverse_range
    return nearness_field(estimate, camera, shot.tracks(camera), estimate.poses[shot.instant])


def add_keyframe(estimate: Estimate, shot: Shot, fix: Fix) -> None:
    """Take a located keyframe in. Its new landmarks start at the range of their neighbours."""
    estimate.poses[shot.instant] = fix.pose
    estimate.landmarks.update(fix.landmarks)
    for corners in shot.corners:
        if corners.camera in estimate.mounts and corners not in estimate.landmarks:
            lens = estimate.lenses[corners.camera]
            tracks = [matches for matches in fix.inliers if matches.camera == corners.camera]
            field = nearness_field(estimate, corners.camera, tracks, fix.pose)
            estimate.landmarks[corners] = Landmarks.guessed(nearest(field, corners.pixels, (lens.width, lens.height)))
