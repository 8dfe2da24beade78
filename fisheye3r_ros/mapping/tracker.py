"""The front end: follows corners from instant to instant, gives each a pose, and picks keyframes. No network."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.transforms import from_step, invert, length, to_step
from fisheye3r_ros.mapping.cameras import Picture
from fisheye3r_ros.mapping.estimate import MIN_INLIERS, Estimate
from fisheye3r_ros.mapping.features import detect, predict_warp
from fisheye3r_ros.mapping.landmarks import Fix, best_fix
from fisheye3r_ros.mapping.linking import is_sure, locate_keyframe
from fisheye3r_ros.mapping.odometry import add_keyframe, nearness_field
from fisheye3r_ros.mapping.tracks import TRACK_LIFE, Corners, Matches, Shot, follow_tracks, in_both, pixels_of

KEYFRAME_SURVIVAL = 0.6  # share of the last keyframe's tracks
KEYFRAME_SHIFT = 0.05  # typical movement of its corners, in image diagonals
KEYFRAME_INTERVAL = 1_000_000_000  # ns; keeps the cloud of a robot that stands still fresh
# While the back end is behind, each waiting keyframe makes the next step this much longer, up to a limit.
STRETCH, LONGEST_STRETCH = 0.25, 1.75
RETRY = 0.5  # share of the tracks under which they are followed once more
CREDIBLE = 0.12  # and under which the pose is left to the back end
UNMEASURED_REACH = 0.05  # in scene ranges
HANDOVER = 2  # keyframes for which an old track and its successor both live


@dataclass(frozen=True)
class _Trail:
    """A camera's latest picture, and what was tracked into it."""

    picture: Picture
    tracks: list[Matches]
    pose: np.ndarray | None  # map_from_rig


class Tracker:
    def __init__(self, window: int, interval: int = KEYFRAME_INTERVAL) -> None:
        self.waiting = 0  # keyframes that the back end has not answered for
        self._window, self._interval = window, interval
        self.estimate = Estimate()
        self._trails: dict[str, _Trail] = {}
        self._keyframes: deque[int] = deque(maxlen=TRACK_LIFE)
        self._keyframe_tracks: dict[str, list[Matches]] = {}
        self._recent: list[Shot] = []  # the last keyframe that the back end placed, and those since
        self._last: tuple[Shot, np.ndarray | None] | None = None
        self._lone_keyframe: np.ndarray | None = None  # its pose, while the back end has no second one
        self._velocity = np.zeros(6)  # per nanosecond

    def track(self, shot: Shot, pictures: dict[str, Picture], hurried: bool = True) -> Fix | None:
        """Fill in an instant's matches, and make it a keyframe if one is due."""
        last, pose = self._last or (None, None)
        elapsed = shot.instant - last.instant if last else 1
        if elapsed <= 0:
            raise Fisheye3RError(f"The instant at {shot.instant / 1e9:.3f} s is not later than the one before it.")
        guess = None
        if last and pose is not None:
            driven = self.estimate.driven(pose, last, shot)
            guess = pose @ from_step(self._velocity * elapsed) if driven is None else driven
        self.estimate.note_delays(shot)
        shot.matches, fix = self._find(shot.instant, pictures, guess)
        if fix and self._keyframes[-1] in self.estimate.poses:
            shot.motion = invert(self.estimate.poses[self._keyframes[-1]]) @ fix.pose
        self._velocity = to_step(invert(pose) @ fix.pose) / elapsed if fix and pose is not None else np.zeros(6)
        if self._keyframe_due(shot, pictures, lost=pose is not None and not fix, hurried=hurried):
            self._make_keyframe(shot, pictures, fix, hurried)
        self._remember(shot, pictures, fix.pose if fix else None)
        return fix

    def rests_on_a_guess(self, fix: Fix) -> bool:
        """Whether the rig has left the map's only keyframe, so that just the network's depth says how far it went."""
        if self._lone_keyframe is None:
            return False
        nearness = np.median(np.concatenate([landmarks.inverse_range for landmarks in fix.landmarks.values()]))
        return bool(length(fix.pose[:3, 3] - self._lone_keyframe[:3, 3]) * nearness > UNMEASURED_REACH)

    def adopt(self, estimate: Estimate, newest: int) -> None:
        """Go on from the back end's estimate, which covers the instants up to `newest`."""
        self.estimate = estimate
        self._lone_keyframe = next(iter(estimate.poses.values())) if len(estimate.poses) == 1 else None
        placed = [shot for shot in self._recent if shot.instant in estimate.poses][-1:]
        pending = [shot for shot in self._recent if shot.instant > newest]
        self._recent, self.waiting = placed + pending, len(pending)
        fix = None
        for shot in pending if placed else ():
            fix = locate_keyframe(estimate, placed[-1], shot)
            fix = fix if is_sure(fix, placed[-1]) else None
            if fix:
                add_keyframe(estimate, shot, fix)
                placed.append(shot)
        if self._last and placed:
            last = self._last[0]
            if not last.keyframe:
                estimate.note_delays(last)
                fix = estimate.locate(last.matches, estimate.poses[placed[-1].instant] @ last.motion)
            if fix:
                last = replace(last, matches=estimate.sifted(last.matches, fix))
            pictures = {camera: self._trails[camera].picture for camera in last.stamps}
            self._trails = {camera: replace(trail, pose=None) for camera, trail in self._trails.items()}
            self._remember(last, pictures, fix.pose if fix else estimate.poses.get(last.instant))
            self._velocity = estimate.velocity()

    def _remember(self, shot: Shot, pictures: dict[str, Picture], pose: np.ndarray | None) -> None:
        self._last = shot, pose
        for camera, picture in pictures.items():
            self._trails[camera] = _Trail(picture, self._young(shot.tracks(camera), TRACK_LIFE), pose)

    def _find(
        self, instant: int, pictures: dict[str, Picture], guess: np.ndarray | None
    ) -> tuple[list[Matches], Fix | None]:
        """Follow the tracks under the guessed pose; if many are lost, again under a better guess or under none."""
        matches, fix = self._attempt(instant, pictures, guess)
        alive = sum(len(m) for camera in pictures.keys() & self._trails.keys() for m in self._trails[camera].tracks)
        if (fix.support < RETRY * alive) if fix else (guess is not None):
            again, other = self._attempt(instant, pictures, fix.pose if fix else None)
            if best_fix([fix, other]) is other:
                matches, fix = again, other
        return matches, fix if fix and fix.support >= CREDIBLE * alive else None

    def _attempt(
        self, instant: int, pictures: dict[str, Picture], guess: np.ndarray | None
    ) -> tuple[list[Matches], Fix | None]:
        estimate, matches = self.estimate, []
        for camera, picture in pictures.items():
            if trail := self._trails.get(camera):
                warp = None
                if guess is not None and trail.pose is not None and camera in estimate.mounts:
                    lens, mount = estimate.lenses[camera], estimate.mounts[camera]
                    field = nearness_field(estimate, camera, trail.tracks, trail.pose)
                    warp = predict_warp(lens, lens, invert(guess @ mount) @ trail.pose @ mount, field)
                matches += follow_tracks(trail.tracks, trail.picture, picture, camera, instant, warp)
        if not estimate.poses:
            return matches, None
        fix = estimate.locate(matches, estimate.poses[max(estimate.poses)] if guess is None else guess)
        return estimate.sifted(matches, fix) if fix else matches, fix

    def _keyframe_due(self, shot: Shot, pictures: dict[str, Picture], lost: bool, hurried: bool) -> bool:
        if lost or pictures.keys() - self._keyframe_tracks.keys():
            return True
        if shot.instant - self._keyframes[-1] > self._interval and self.waiting < self._window - 1:
            return True
        # A camera without a mount is tracked unaided and unchecked, and needs short steps of its own.
        alone = [
            [camera] for camera in pictures if camera not in self.estimate.mounts and self._keyframe_tracks[camera]
        ]
        return any(self._has_moved_on(shot, pictures, cameras, hurried) for cameras in [list(pictures), *alone])

    def _has_moved_on(self, shot: Shot, pictures: dict[str, Picture], cameras: list[str], hurried: bool) -> bool:
        shifts, tracked = [], 0
        for camera in cameras:
            before, after = in_both(self._keyframe_tracks[camera], shot.tracks(camera))
            shifts.append(length(after - before) / np.hypot(*pictures[camera].size))
            tracked += sum(map(len, self._keyframe_tracks[camera]))
        shift = np.concatenate(shifts)
        stretch = min(1 + STRETCH * max(self.waiting - (self._window - 2), 0), LONGEST_STRETCH)
        few = len(shift) < max(MIN_INLIERS, KEYFRAME_SURVIVAL**stretch * tracked)
        # Given time, the camera whose view changes fastest sets the pace, or its depth would have gaps.
        voices = [shift] if hurried else [shift, *(own for own in shifts if len(own) >= MIN_INLIERS)]
        return few or any(np.median(voice) > KEYFRAME_SHIFT * stretch for voice in voices)

    def _make_keyframe(self, shot: Shot, pictures: dict[str, Picture], fix: Fix | None, hurried: bool) -> None:
        for camera, picture in pictures.items():
            pixels = detect(picture, pixels_of(self._young(shot.tracks(camera), TRACK_LIFE - HANDOVER)))
            if len(pixels):
                shot.corners.append(Corners(camera, shot.instant, pixels))
        if not shot.corners and not shot.matches:  # blank pictures: nothing could ever place them
            return
        shot.keyframe, shot.pictures = True, pictures
        shot.introduces_camera = bool(pictures.keys() - self._keyframe_tracks.keys())
        # A low share costs the back end descriptors. In a hurry, many small steps do not count as one large one.
        earlier = {camera: trail.tracks for camera, trail in self._trails.items()} if hurried else self._keyframe_tracks
        before = sum(len(matches) for camera in pictures for matches in earlier.get(camera, ()))
        shot.survival = sum(map(len, shot.matches)) / max(before, 1)
        self._keyframes.append(shot.instant)
        self._keyframe_tracks.update({camera: shot.tracks(camera) for camera in pictures})
        self._recent.append(shot)
        self.waiting += 1
        if fix:
            add_keyframe(self.estimate, shot, fix)

    def _young(self, tracks: list[Matches], keyframes: int) -> list[Matches]:
        oldest = self._keyframes[-keyframes] if len(self._keyframes) >= keyframes else 0
        return [matches for matches in tracks if matches.host.instant >= oldest]
