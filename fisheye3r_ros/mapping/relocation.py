"""Placing a new keyframe, also when tracking has lost its hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fisheye3r_ros.geometry.transforms import invert
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.features import CELLS
from fisheye3r_ros.mapping.landmarks import Fix
from fisheye3r_ros.mapping.linking import SURE, is_sure, locate_keyframe, retraced
from fisheye3r_ros.mapping.pairing import pair_up, sight_of
from fisheye3r_ros.mapping.tracks import Matches, Shot

SMALL_STEP = 0.4  # share of the landmarks that tracking carries over one
RECOGNISED = 80  # descriptor matches past which no more pictures are asked
ASKED = 3  # keyframes, of the latest and again of the most alike
VAGUE = 3.0
DISTINCT = 4  # followed patches that one descriptor match is worth: a patch also fits the next window in a row


def locate(
    estimate: Estimate, keyframes: Sequence[Shot], shot: Shot, proposed: np.ndarray | None, after_a_gap: bool
) -> Fix | None:
    """From its tracks, else by retracing from a guess. After a large step, descriptors have a say too."""
    before = keyframes[-1]
    fix = locate_keyframe(estimate, before, shot, proposed)
    if fix and after_a_gap and fix.support < SURE * CELLS:  # one corridor is enough like the next for a few patches
        fix = None
    if not is_sure(fix, before) or shot.survival < SMALL_STEP:
        described, guess = _recognise(estimate, keyframes, shot, after_a_gap)
        hosts = {matches.host for matches in described}
        fixes = [fix and (estimate.locate(fix.inliers + described, fix.pose) or fix)]
        if guess is not None:
            found = estimate.locate(described, guess)
            for _ in range(2):  # far patches are found under a rough pose, and lead to the near ones
                found = estimate.locate(retraced(estimate, before, shot, guess) + described, guess) or found
                guess = found.pose if found else guess
            fixes.append(found)
        fix = max(
            filter(None, fixes),
            key=lambda fix: sum(len(m) * (DISTINCT if m.host in hosts else 1) for m in fix.inliers),
            default=None,
        )
    if fix:
        shot.matches = estimate.sifted(shot.matches, fix)
    return fix


def _recognise(
    estimate: Estimate, keyframes: Sequence[Shot], shot: Shot, wary: bool
) -> tuple[list[Matches], np.ndarray | None]:
    """Descriptor matches with earlier keyframes, which get hosts for them, and the pose that most of them give."""
    matches: list[Matches] = []
    guesses = {}
    earlier = [other for other in reversed(keyframes) if other.surfaces]
    alike = sorted(earlier[ASKED:], key=lambda other: -other.likeness(shot))[:ASKED]
    for source in earlier[:ASKED] + alike:
        for camera in sorted(shot.surfaces.keys() & estimate.mounts.keys()):
            old, new = sight_of(estimate, source, camera), sight_of(estimate, shot, camera)
            pair = old and new and pair_up(old, new)
            # Where nothing says that two pictures overlap, a few matches are chance.
            if pair and pair.support > (RECOGNISED / 2 if wary or source in alike else 0):
                source.corners = [*source.corners, *pair.landmarks]
                # Their many guessed ranges must not outvote the few measured ones on how long the step was.
                estimate.landmarks.update(
                    {host: replace(found, spread=VAGUE) for host, found in pair.landmarks.items()}
                )
                matches += pair.inliers
                map_from_camera = estimate.map_from_camera(camera, source.instant) @ pair.pose
                guesses[pair.support] = map_from_camera @ invert(estimate.mounts[camera])
        if sum(map(len, matches)) >= RECOGNISED:
            break
    return matches, guesses[max(guesses)] if guesses else None
