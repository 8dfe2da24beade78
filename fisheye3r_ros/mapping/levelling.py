"""Which way is up, for a rig whose own frame does not say."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fisheye3r_ros.geometry.consensus import ground_normal
from fisheye3r_ros.geometry.transforms import compose, length, normalised
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.features import grid_rays
from fisheye3r_ros.mapping.tracks import Shot

POINTS = 4000
THICKNESS = 0.03  # of the ground, in median ranges


def level_from_map(estimate: Estimate, keyframes: Sequence[Shot]) -> np.ndarray:
    """The turn that puts the ground's normal on z and keeps the heading. Without ground, the cameras' tops decide."""
    points, tops = [], []
    for shot in keyframes:
        for camera in sorted(shot.surfaces.keys() & estimate.mounts.keys()):
            surface, rotation = shot.surfaces[camera], estimate.map_from_camera(camera, shot.instant)[:3, :3]
            seen = grid_rays(estimate.lenses[camera], *surface.valid.shape) / surface.inverse_range[..., None]
            # Taken around each camera, the ground is one plane even where the route climbs.
            points.append(seen[::6, ::6][surface.valid[::6, ::6]] @ rotation.T)
            tops.append(-rotation[:, 1])
    if not points:
        return np.eye(4)
    cloud = np.concatenate(points)
    cloud = cloud[np.isfinite(cloud).all(1)][:: 1 + len(cloud) // POINTS]
    up = ground_normal(cloud, normalised(np.sum(tops, 0)), THICKNESS * float(np.median(length(cloud))))
    left = normalised(np.cross(up, estimate.poses[keyframes[0].instant][:3, 0]))
    return compose(np.array([np.cross(left, up), left, up]), np.zeros(3))
