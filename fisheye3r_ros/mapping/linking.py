"""Matches that tracking cannot give: between cameras, and across steps at which it lost its hold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fisheye3r_ros.geometry.grids import nearest
from fisheye3r_ros.geometry.transforms import invert
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.features import predict_warp
from fisheye3r_ros.mapping.odometry import nearness_field
from fisheye3r_ros.mapping.tracks import Matches, Shot, follow_tracks, kept, pixels_of

WORTH_TRYING = 12  # landmarks that should be in view


def link(estimate: Estimate, source: Shot, source_camera: str, target: Shot, target_camera: str) -> bool:
    """Look in the target's picture for those of the source's landmarks that it lacks. Returns whether it could."""
    if not {source_camera} <= source.pictures.keys() & estimate.mounts.keys():
        return False
    picture, other = source.pictures[source_camera], target.pictures[target_camera]
    tracks = _lacking(estimate.usable(source.tracks(source_camera)), target, target_camera)
    if surface := source.surfaces.get(source_camera):
        nearness = surface.inverse_range
    else:
        nearness = nearness_field(estimate, source_camera, source.tracks(source_camera), estimate.poses[source.instant])
    lens = estimate.lenses[target_camera]
    motion = invert(estimate.map_from_camera(target_camera, target.instant))
    motion = motion @ estimate.map_from_camera(source_camera, source.instant)
    warp = predict_warp(estimate.lenses[source_camera], lens, motion, nearness)
    in_view = nearest(lens.contains(warp), pixels_of(tracks), picture.size, 0) > 0
    if in_view.sum() < WORTH_TRYING:
        return False
    found = follow_tracks(kept(tracks, in_view), picture, other, target_camera, target.instant, warp)
    target.matches = target.matches + found
    return True


def _lacking(tracks: Sequence[Matches], target: Shot, camera: str) -> list[Matches]:
    for present in target.tracks(camera):
        tracks = [m[~np.isin(m.index, present.index)] if m.host is present.host else m for m in tracks]
    return list(tracks)
