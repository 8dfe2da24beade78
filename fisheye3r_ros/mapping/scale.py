"""Metric scale: from the distances between a rig's cameras, else from odometry, else from a camera's height."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, permutations

import numpy as np

from fisheye3r_ros.geometry.grids import nearest
from fisheye3r_ros.geometry.transforms import invert, length, to_step
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.features import follow, predict_warp
from fisheye3r_ros.mapping.graph import RECENT, Graph
from fisheye3r_ros.mapping.levelling import find_ground
from fisheye3r_ros.mapping.odometry import nearness_grid
from fisheye3r_ros.mapping.rig import Rig
from fisheye3r_ros.mapping.tracks import Shot
from fisheye3r_ros.mapping.wheels import odometry_scale

TRIALS = (1, 2.5, 0.4, 6)  # metres per map unit; a network's guess can be several times off
WITNESSES = 20
CONSENSUS = 0.2  # in log scale
MIN_BASELINE = 0.01  # metres
MIN_DISPARITY = 2  # pixels
TELLING_TURN = np.pi / 3


def make_metric(graph: Graph, keyframes: Sequence[Shot], height: float) -> bool:
    """Put the map into metres by the best measure that these keyframes allow. Returns whether there was one."""
    stereo, sure = stereo_scale(graph.estimate, graph.rig, keyframes[-1])
    measures = {
        "rig": lambda: sure and stereo,
        "odometry": lambda: odometry_scale(graph, keyframes),
        "height": lambda: height_scale(graph, keyframes, height),
    }
    for source, measure in measures.items():
        if scale := measure():
            graph.transform(np.eye(4), scale)
            graph.scale_source, graph.scale_is_held = source, True
            for shot in graph.keyframes:
                shot.stride = None
            measure_strides(graph, len(keyframes), height)
            return True
    # The mounts are in metres, and bend the cameras' paths in a unit that is far off.
    if stereo and not graph.metric and abs(np.log(stereo)) > 2 * CONSENSUS:
        graph.transform(np.eye(4), stereo)
    return False


def measure_strides(graph: Graph, count: int, height: float) -> None:
    """Give the newest keyframes their distances in metres, which keep the scale where no baseline does."""
    keyframes, poses = graph.keyframes, graph.estimate.poses
    scale = height_scale(graph, keyframes[-RECENT:], height) if graph.scale_source == "height" else None
    for start, end in pairwise(keyframes[-count - 1 :]):
        if scale:
            end.stride = scale * float(length(poses[end.instant][:3, 3] - poses[start.instant][:3, 3]))
        elif graph.scale_source == "odometry" and start.odometry is not None and end.odometry is not None:
            end.stride = float(length(end.odometry[:3, 3] - start.odometry[:3, 3]))


def height_scale(graph: Graph, keyframes: Sequence[Shot], height: float) -> float | None:
    """Metres per map unit, if the first camera sees the ground."""
    ground = height and find_ground(graph.estimate, keyframes, list(graph.rig.cameras)[:1])
    return height / ground[1] if ground and ground[1] else None


def stereo_scale(estimate: Estimate, rig: Rig, shot: Shot) -> tuple[float | None, bool]:
    """Metres per map unit, if enough landmarks that two cameras see agree on it, and whether most of them do."""
    cameras = sorted(shot.pictures.keys() & estimate.mounts.keys())
    pairs = [pair for pair in permutations(cameras, 2) if rig.baseline(*pair) > MIN_BASELINE]
    answers = []
    for trial in TRIALS if pairs else ():
        logs = np.concatenate([_log_scales(estimate, shot, *pair, trial) for pair in pairs])
        near = np.abs(logs[:, None] - logs[:: 1 + len(logs) // 100]) < CONSENSUS
        agree = logs[near[:, near.sum(0).argmax()]] if len(logs) else logs
        if len(agree) >= WITNESSES:
            answers.append((len(agree) > len(logs) / 2, len(agree), float(np.exp(np.median(agree)))))
    sure, _, scale = max(answers, default=(False, 0, None))
    return scale, sure


def turning_shows_scale(estimate: Estimate, rig: Rig, keyframes: Sequence[Shot]) -> bool:
    """Cameras that share no view still travel different paths round a turn, and adjustment fits the scale to those."""
    cameras = {matches.camera for shot in keyframes for matches in shot.matches}
    poses = np.array([estimate.poses[shot.instant] for shot in keyframes])
    turned = length(to_step(invert(poses[0]) @ poses)[:, 3:]).max()
    return bool(turned > TELLING_TURN and any(rig.baseline(*pair) > 0.1 for pair in permutations(cameras, 2)))


def _log_scales(estimate: Estimate, shot: Shot, source: str, target: str, trial: float) -> np.ndarray:
    """Triangulate the source's landmarks in metres, and compare with their ranges in the map."""
    picture, lens, other = shot.pictures[source], estimate.lenses[source], estimate.lenses[target]
    motion = invert(estimate.mounts[target]) @ estimate.mounts[source]
    warp = predict_warp(lens, other, motion, nearness_grid(estimate, shot, source) / trial)
    pose = estimate.map_from_camera(source, shot.instant)
    pixels, nearness, deviation = estimate.sightings(shot.tracks(source), pose)
    chosen = (nearest(other.contains(warp), pixels, picture.size, 0) > 0) & (nearness > 0)
    if (deviation < CONSENSUS).sum() > WITNESSES:  # once the rig has moved, guessed ranges only blur the answer
        chosen &= deviation < CONSENSUS
    if not chosen.any():
        return np.empty(0)
    found, good = follow(picture, shot.pictures[target], pixels[chosen], warp)
    rays, seen, baseline = lens.unproject(pixels[chosen]) @ motion[:3, :3].T, other.unproject(found), motion[:3, 3]
    across = np.cross(seen, baseline)
    per_metre = -(np.cross(seen, rays) * across).sum(1) / (length(across) ** 2 + 1e-12)
    good &= (per_metre > 0) & (length(other.project(rays + per_metre[:, None] * baseline) - found) < 1.5)
    good &= length(other.project(rays) - found) > MIN_DISPARITY
    return np.log(nearness[chosen][good] / per_metre[good])
