"""What one keyframe says about the floor plan: the space that its rays crossed, and the obstacles that they met."""

from __future__ import annotations

import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.geometry.consensus import ground_plane
from fisheye3r_ros.geometry.transforms import compose, length, normalised, transform
from fisheye3r_ros.mapping.occupancy import Sweep
from fisheye3r_ros.mapping.survey import Survey

REACH = 20.0  # metres
SURE = 0.1  # metres across a scan's cell, up to which it would have seen an obstacle
BEARINGS = 360
GROUND_KEYFRAMES, GROUND_POINTS = 5, 1500
GROUND_THICKNESS = 0.04  # metres
LIFT = 0.1  # metres; the ground is sought below this height, since the rig's origin may lie in it
STEEPEST = np.radians(20)  # of ground
SLIMMEST = 0.15  # metres from a rig's middle to its side
UNEVEN = 0.01  # metres by which the ground may seem to rise for each metre of distance


def sweep_of(config: MappingConfig, survey: Survey, keyframe: int) -> Sweep:
    ground_from_rig = _ground_from_map(survey, keyframe) @ survey.poses[keyframe]
    rig_from_ground = np.linalg.inv(ground_from_rig)
    starts, fans, obstacles = [], [], []
    for scan in survey.scans(keyframe):
        cloud, cell_sizes = survey.points(keyframe, [scan], config.grid_resolution)
        points = transform(ground_from_rig, cloud.points)
        distances, heights = length(points[:, :2]), points[:, 2]
        low = (distances < REACH) & (heights < config.max_obstacle_height)
        blocking = low & (heights > config.min_obstacle_height + UNEVEN * distances)
        starts.append((ground_from_rig @ scan.rig_from_camera)[:2, 3])
        fan = _fan(starts[-1], points[low, :2], blocking[low], SURE / scan.cell_angle)
        fans.append(transform(rig_from_ground, np.c_[fan, np.zeros(len(fan))]))
        obstacles.append((cloud.points[blocking], cell_sizes[blocking]))
    points, cell_sizes = map(np.concatenate, zip(*obstacles, strict=True))
    radius = max(float(length(np.array(starts)).max()), SLIMMEST)
    return Sweep(rig_from_ground[:3, 3], radius, fans, points[survey.surviving(keyframe, points, cell_sizes)])


def _ground_from_map(survey: Survey, keyframe: int) -> np.ndarray:
    """A frame on the ground beneath the rig, whose z axis is the ground's normal."""
    place = survey.poses[keyframe][:3, 3]
    views = survey.views(survey.nearest(keyframe, GROUND_KEYFRAMES))
    points = np.concatenate([transform(pose, witness.points) for witness, pose in views]) - place
    points = points[:: 1 + len(points) // GROUND_POINTS]
    up = np.array([0, 0, 1.0])
    plane = ground_plane(points - LIFT * up, up, GROUND_THICKNESS)
    if plane and plane[0][2] > np.cos(STEEPEST):
        up, level = plane[0], LIFT * plane[0][2] - plane[1]
    else:  # too little of it shows, but nothing lies under it
        level = np.quantile(points[:, 2], 0.02) if len(points) else 0
    left = normalised(np.cross(up, (1, 0, 0)))
    turn = np.array([np.cross(left, up), left, up])
    return compose(turn, -turn @ place - (0, 0, level))


def _fan(start: np.ndarray, points: np.ndarray, blocking: np.ndarray, furthest: float) -> np.ndarray:
    """The outline of free space around a camera: on each bearing up to the first obstacle, or as far as it saw."""
    offsets = points - start
    distances = length(offsets)
    bearings = np.floor(np.arctan2(offsets[:, 1], offsets[:, 0]) / (2 * np.pi) * BEARINGS).astype(int) % BEARINGS
    reach = np.zeros(BEARINGS)
    np.maximum.at(reach, bearings, np.minimum(distances, furthest))
    np.minimum.at(reach, bearings[blocking], distances[blocking])
    angles = (np.arange(BEARINGS) + 0.5) * 2 * np.pi / BEARINGS
    return start + reach[:, None] * np.c_[np.cos(angles), np.sin(angles)]
