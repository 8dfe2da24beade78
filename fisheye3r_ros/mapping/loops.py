"""Telling by geometry whether a new keyframe really shows an old picture's place, and from where."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fisheye3r_ros.geometry.transforms import invert, length, stretched
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.linking import link
from fisheye3r_ros.mapping.pairing import pair_up, sight_of
from fisheye3r_ros.mapping.places import Sight
from fisheye3r_ros.mapping.route import DRIFT, WELL_TRACKED, parallax
from fisheye3r_ros.mapping.surface import spread
from fisheye3r_ros.mapping.tracks import Matches, Shot

THEN = ""  # the old picture's camera, which may be another robot's; no real one has this name
WITNESSES = 40  # landmarks
FOUND = 0.3  # their share of those that should be in view; a place that is only alike gives less
SAME_SHAPE = 0.2  # typical gap in log range
SAME_POSE = 0.05  # radians of parallax and turn


@dataclass(frozen=True, eq=False)
class Sighting:
    """An old picture, located among a new keyframe's landmarks."""

    shot: Shot
    sight: Sight
    pose: np.ndarray  # of the old camera, in the new keyframe's map
    ratio: float  # the old lengths over the new
    matches: list[Matches]
    slack: float  # see `Tie`

    @property
    def old_rig(self) -> np.ndarray:
        return self.pose @ invert(stretched(self.sight.mount, 1 / self.ratio))


def sighted(estimate: Estimate, shot: Shot, sight: Sight, guess: np.ndarray) -> Sighting | None:
    """Follow the keyframe's landmarks into the old picture, under a guess at where that was taken."""
    trial = Estimate(
        estimate.lenses | {THEN: sight.lens},
        estimate.mounts | {THEN: np.eye(4)},
        estimate.poses | {sight.keyframe: guess},
        estimate.landmarks,
        estimate.delays,
    )
    old = Shot(sight.keyframe, {}, [], pictures={THEN: sight.picture})
    sought = sum(link(trial, shot, camera, old, THEN) for camera in shot.pictures)
    fix = trial.locate(old.matches, guess)
    if not fix or fix.support < max(WITNESSES, FOUND * sought):
        return None
    pixels, nearness, deviation = trial.sightings(fix.inliers, fix.pose)
    surest = np.argsort(deviation)[: len(deviation) // 2]
    logs = np.log((nearness[surest] + 1e-9) / (sight.nearness_at(pixels[surest]) + 1e-9))
    if spread(logs) > SAME_SHAPE:
        return None
    matches = [replace(inliers, camera=sight.camera) for inliers in fix.inliers]
    # From far off, only distant landmarks are shared, and they say little of how far.
    apart = float(length(fix.pose[:3, 3] - estimate.poses[shot.instant][:3, 3])) / (shot.reach or 1)
    slack = DRIFT * (0.25 + 3 * apart) * (WELL_TRACKED / fix.support) ** 0.5
    return Sighting(shot, sight, fix.pose, float(np.exp(np.median(logs))), matches, slack)


def recognised(estimate: Estimate, shot: Shot, camera: str, sight: Sight) -> Sighting | None:
    """The same with no guess, which descriptors then supply."""
    own = sight_of(estimate, shot, camera)
    if own and (pair := pair_up(own, replace(sight, camera=THEN))):
        return sighted(estimate, shot, sight, estimate.map_from_camera(camera, shot.instant) @ pair.pose)
    return None


def is_borne_out(estimate: Estimate, sighting: Sighting, shots: Sequence[Shot], sights: Sequence[Sight]) -> bool:
    """Whether other pairs of a new keyframe and a picture of the old one put the old rig in the same place."""
    reach = 1 / float(np.median(sighting.sight.inverse_range)) / sighting.ratio
    votes = []
    for shot in shots:
        for sight in sights:
            if shot is not sighting.shot or sight.camera != sighting.sight.camera:
                guess = sighting.old_rig @ stretched(sight.mount, 1 / sighting.ratio)
                other = sighted(estimate, shot, sight, guess)
                votes.append(other is not None and parallax(invert(guess) @ other.pose, reach) < SAME_POSE)
    return sum(votes) >= max(1, len(votes) / 3)
