"""The pose between two pictures that nothing else relates, from matches and the network's depth."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fisheye3r_ros.geometry.consensus import relative_poses
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.transforms import invert
from fisheye3r_ros.mapping.estimate import MIN_INLIERS, Estimate, Fix, Landmarks, best_fix
from fisheye3r_ros.mapping.features import recognise
from fisheye3r_ros.mapping.tracks import Corners, Matches, Shot


def two_view_fix(lenses: Mapping[str, Lens], matches: Matches, nearness: np.ndarray, guess: np.ndarray) -> Fix | None:
    """The target camera's pose in the host's frame, in the unit of `nearness`, the inverse ranges of the corners."""
    host = matches.host
    pair = Estimate(
        dict(lenses), dict.fromkeys(lenses, np.eye(4)), {host.instant: np.eye(4)}, {host: Landmarks.guessed(nearness)}
    )
    # The two pictures may be of one instant, and must have a pose each.
    fix = pair.locate([replace(matches, instant=host.instant + 1)], guess)
    return fix and replace(fix, inliers=[replace(inliers, instant=matches.instant) for inliers in fix.inliers])


def pair_up(
    lenses: Mapping[str, Lens], source: Shot, source_camera: str, target: Shot, target_camera: str
) -> Fix | None:
    """`two_view_fix` on descriptor matches, with no guess. The matches get a host of their own."""
    ends = (source, source_camera), (target, target_camera)
    if not all(camera in shot.surfaces and camera in shot.pictures for shot, camera in ends):
        return None
    pixels, other_pixels = recognise(source.pictures[source_camera], target.pictures[target_camera])
    nearness = source.surfaces[source_camera].at(pixels)
    points = lenses[source_camera].unproject(pixels) / nearness[:, None]
    others = lenses[target_camera].unproject(other_pixels) / target.surfaces[target_camera].at(other_pixels)[:, None]
    seen = np.isfinite(points + others).all(1)
    if seen.sum() < MIN_INLIERS:
        return None
    host = Corners(source_camera, source.instant, pixels[seen])
    matches = Matches(host, target_camera, target.instant, np.arange(seen.sum()), other_pixels[seen])
    guesses = invert(relative_poses(points[seen], others[seen]))
    return best_fix(two_view_fix(lenses, matches, nearness[seen], guess) for guess in guesses)
