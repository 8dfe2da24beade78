"""The pose between two pictures that nothing else relates, from matches and the network's depth."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fisheye3r_ros.geometry.consensus import relative_poses
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.transforms import invert
from fisheye3r_ros.mapping.descriptors import recognise
from fisheye3r_ros.mapping.estimate import MIN_INLIERS, Estimate
from fisheye3r_ros.mapping.landmarks import Fix, Landmarks, best_fix
from fisheye3r_ros.mapping.places import Sight
from fisheye3r_ros.mapping.tracks import Corners, Matches, Shot

CHANCE = 0.2  # share of unrelated pictures' matches that some pose roughly fits
MOST = 0.7  # share of the matches, which leaves no room for a better pose


def two_view_fix(lenses: Mapping[str, Lens], matches: Matches, nearness: np.ndarray, guess: np.ndarray) -> Fix | None:
    """The target camera's pose in the host's frame, in the unit of `nearness`, the inverse ranges of the corners."""
    host = matches.host
    pair = Estimate(
        dict(lenses), dict.fromkeys(lenses, np.eye(4)), {host.instant: np.eye(4)}, {host: Landmarks.guessed(nearness)}
    )
    # The two pictures may be of one instant, and must have a pose each.
    fix = pair.locate([replace(matches, instant=host.instant + 1)], guess)
    return fix and replace(fix, inliers=[replace(inliers, instant=matches.instant) for inliers in fix.inliers])


def sight_of(estimate: Estimate, shot: Shot, camera: str) -> Sight | None:
    """The picture of a keyframe that is still in memory, if the network saw it."""
    if camera not in shot.surfaces:
        return None
    keepsake, nearness = shot.keepsakes[camera], shot.surfaces[camera].inverse_range
    picture = shot.pictures.get(camera) or keepsake.picture()
    placed = camera in estimate.mounts and shot.instant in estimate.poses
    mount = estimate.mount_at(camera, shot.instant) if placed else np.eye(4)
    return Sight(shot.instant, camera, picture, estimate.lenses[camera], mount, nearness, keepsake)


def pair_up(source: Sight, target: Sight) -> Fix | None:
    """`two_view_fix` on descriptor matches, with no guess. The matches get a host of their own."""
    pixels, other_pixels = recognise(source.described, target.described)
    nearness = source.nearness_at(pixels)
    points = source.lens.unproject(pixels) / nearness[:, None]
    others = target.lens.unproject(other_pixels) / target.nearness_at(other_pixels)[:, None]
    seen = np.isfinite(points + others).all(1)
    if seen.sum() < MIN_INLIERS:
        return None
    host = Corners(source.camera, source.keyframe, pixels[seen])
    matches = Matches(host, target.camera, target.keyframe, np.arange(seen.sum()), other_pixels[seen])
    lenses = {source.camera: source.lens, target.camera: target.lens}
    guesses, fitting = relative_poses(points[seen], others[seen])
    best = None
    for guess in invert(guesses) if fitting > CHANCE else ():
        best = best_fix([best, two_view_fix(lenses, matches, nearness[seen], guess)])
        if best and best.support > MOST * len(matches):
            break
    return best
