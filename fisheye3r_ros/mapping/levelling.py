"""Which way is up, for a rig whose own frame does not say."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from fisheye3r_ros.geometry.consensus import ground_plane
from fisheye3r_ros.geometry.transforms import compose, invert, length, normalised
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.features import grid_rays
from fisheye3r_ros.mapping.graph import Graph
from fisheye3r_ros.mapping.tracks import Shot

POINTS = 4000
THICKNESS = 0.03  # of the ground, in median ranges


def level(graph: Graph) -> None:
    """Turn the map so that z is up: by the rig's own frame if it is the user's, else by the ground."""
    first = next(iter(graph.estimate.poses.values()))
    if graph.rig.has_base:
        graph.transform(invert(first))
    elif ground := find_ground(graph.estimate, graph.keyframes, graph.rig.cameras):
        left = normalised(np.cross(up := ground[0], first[:3, 0]))
        turn = np.array([np.cross(left, up), left, up])
        graph.transform(compose(turn, -turn @ first[:3, 3]))


def find_ground(
    estimate: Estimate, keyframes: Sequence[Shot], cameras: Collection[str]
) -> tuple[np.ndarray, float | None] | None:
    """Up, and the cameras' height above the ground. Where they see none, the tops of their pictures are up."""
    points, tops = [], []
    for shot in keyframes:
        for camera in sorted(shot.surfaces.keys() & estimate.mounts.keys() & set(cameras)):
            surface, rotation = shot.surfaces[camera], estimate.map_from_camera(camera, shot.instant)[:3, :3]
            rays, nearness = grid_rays(estimate.lenses[camera], *surface.valid.shape), surface.inverse_range
            # Taken around each camera, the ground is one plane even where the route climbs.
            points.append((rays[::6, ::6] / nearness[::6, ::6, None])[surface.valid[::6, ::6]] @ rotation.T)
            tops.append(-rotation[:, 1])
    if not points:
        return None
    cloud, top = np.concatenate(points), normalised(np.sum(tops, 0))
    cloud = cloud[np.isfinite(cloud).all(1)][:: 1 + len(cloud) // POINTS]
    return ground_plane(cloud, top, THICKNESS * float(np.median(length(cloud)))) or (top, None)
