"""Matches that tracking cannot give: between cameras, and across steps at which it lost its hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fisheye3r_ros.geometry.grids import nearest
from fisheye3r_ros.geometry.transforms import from_step, invert
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.features import CELLS, predict_warp
from fisheye3r_ros.mapping.landmarks import Fix, best_fix
from fisheye3r_ros.mapping.odometry import nearness_grid
from fisheye3r_ros.mapping.tracks import Corners, Matches, Shot, follow_tracks, kept, pixels_of

SURE = 0.25
CHANCE = 0.15  # share of the landmarks that seem to be found in a picture that does not show them
WORTH_TRYING = 12  # landmarks that should be in view


def is_sure(fix: Fix | None, before: Shot) -> bool:
    """A wrong translation still explains the far landmarks, so only a fair share of them all settles a pose."""
    landmarks = sum(min(sum(map(len, before.tracks(camera))), CELLS) for camera in before.stamps)
    return fix is not None and fix.support >= SURE * landmarks


def locate_keyframe(estimate: Estimate, before: Shot, shot: Shot, proposed: np.ndarray | None = None) -> Fix | None:
    """The pose of the keyframe after `before`. Where its tracks are few, they are sought again under other guesses."""
    estimate.note_delays(shot)
    fix = estimate.locate(shot.matches, estimate.poses[before.instant] @ shot.motion)
    coasted = estimate.poses[before.instant] @ from_step(estimate.velocity() * (shot.instant - before.instant))
    driven = estimate.driven(estimate.poses[before.instant], before, shot)
    for guess in (fix.pose if fix else None, coasted if driven is None else driven, proposed):
        if guess is not None and not is_sure(fix, before):
            fix = best_fix([fix, estimate.locate(retraced(estimate, before, shot, guess), guess)])
    return fix


def retraced(estimate: Estimate, source: Shot, shot: Shot, guess: np.ndarray) -> list[Matches]:
    """An earlier keyframe's landmarks, followed afresh under a guess at the new one's pose."""
    trial, blank = replace(estimate, poses={**estimate.poses, shot.instant: guess}), replace(shot, matches=[])
    for camera in sorted(shot.pictures.keys() & estimate.mounts.keys()):
        link(trial, source, camera, blank, camera)
    return blank.matches


def link(estimate: Estimate, source: Shot, source_camera: str, target: Shot, target_camera: str) -> int:
    """Look in the target's picture for those of the source's landmarks that it lacks. Returns how many it sought."""
    pictures = source.pictures
    if source_camera not in pictures or source_camera not in estimate.mounts:
        return 0
    picture, other = pictures[source_camera], target.pictures[target_camera]
    tracks = lacking(estimate.usable(source.tracks(source_camera)), target, target_camera)
    lens = estimate.lenses[target_camera]
    motion = invert(estimate.map_from_camera(target_camera, target.instant))
    motion = motion @ estimate.map_from_camera(source_camera, source.instant)
    warp = predict_warp(estimate.lenses[source_camera], lens, motion, nearness_grid(estimate, source, source_camera))
    in_view = nearest(lens.contains(warp), pixels_of(tracks), picture.size, 0) > 0
    if in_view.sum() < WORTH_TRYING:
        return 0
    found = follow_tracks(kept(tracks, in_view), picture, other, target_camera, target.instant, warp)
    if sum(map(len, found)) > CHANCE * in_view.sum():
        target.matches = target.matches + found
    return int(in_view.sum())


def lacking(tracks: Sequence[Matches], target: Shot, camera: str) -> list[Matches]:
    missing: dict[Corners, np.ndarray] = {}
    for present in target.tracks(camera):
        missing.setdefault(present.host, np.ones(len(present.host.pixels), bool))[present.index] = False
    return [m[missing[m.host][m.index]] if m.host in missing else m for m in tracks]
