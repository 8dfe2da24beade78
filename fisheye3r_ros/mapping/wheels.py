"""What the vehicle's own odometry says about a segment."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fisheye3r_ros.geometry.consensus import weighted_median
from fisheye3r_ros.geometry.transforms import compose, invert, length, nearest_rotation
from fisheye3r_ros.mapping.graph import Graph
from fisheye3r_ros.mapping.tracks import Shot

FAR_ENOUGH = 0.15  # scene ranges of travel, over which both the scale and the heading are plain


def odometry_scale(graph: Graph, keyframes: Sequence[Shot]) -> float | None:
    """Metres per map unit, once the rig has gone far enough by both accounts."""
    if steps := _steps(graph, keyframes):
        seen, driven = map(length, steps)
        # The median by distance, so that neither a slipping wheel nor a long wait counts.
        return float(weighted_median(driven / (seen + 1e-12), seen)) or None
    return None


def map_from_odom(graph: Graph, keyframes: Sequence[Shot]) -> np.ndarray | None:
    """In a metric segment, as of the last of these keyframes that has odometry."""
    known = [(shot.instant, shot.odometry) for shot in keyframes if shot.odometry is not None]
    if not known or not graph.metric:
        return None
    pose, odometry = graph.estimate.poses[known[-1][0]], known[-1][1]
    if graph.rig.given_mounts:
        return pose @ invert(odometry)
    if steps := _steps(graph, keyframes):  # both frames have z up, and the way travelled gives the heading
        evidence = steps[0].T @ steps[1]
        turn = nearest_rotation(evidence + np.diag([0, 0, np.linalg.norm(evidence)]))
        return compose(turn, pose[:3, 3] - turn @ odometry[:3, 3])
    return None


def _steps(graph: Graph, keyframes: Sequence[Shot]) -> tuple[np.ndarray, np.ndarray] | None:
    """The shifts between keyframes in the map and in the odometry's frame, if they add up to enough."""
    known = [(graph.estimate.poses[s.instant], s.odometry) for s in keyframes if s.odometry is not None]
    if len(known) < 3:
        return None
    seen, driven = np.diff(np.array(known)[..., :3, 3], axis=0).swapaxes(0, 1)
    reach = graph.route.stops[keyframes[-1].instant].reach
    return (seen, driven) if length(np.ptp(np.cumsum(seen, 0), axis=0)) > FAR_ENOUGH * reach else None
