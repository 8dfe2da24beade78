"""The keyframes of one segment: placing them, tying them together, and adjusting them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import permutations

import numpy as np

from fisheye3r_ros.geometry.transforms import compose, invert, length, stretched, to_step
from fisheye3r_ros.mapping.estimate import OUTLIER, Estimate, Fix, Landmarks, best_fix
from fisheye3r_ros.mapping.levelling import level_from_map
from fisheye3r_ros.mapping.linking import is_sure, link, locate_keyframe
from fisheye3r_ros.mapping.odometry import add_keyframe
from fisheye3r_ros.mapping.pairing import pair_up
from fisheye3r_ros.mapping.results import Placement
from fisheye3r_ros.mapping.rig import MIN_PARALLAX, Rig
from fisheye3r_ros.mapping.scale import stereo_scale, turning_shows_scale
from fisheye3r_ros.mapping.tracks import TRACK_LIFE, Corners, Matches, Shot

RECENT = 6  # keyframes that keep their pictures, and that a local adjustment frees besides the new ones
DISPUTED = np.radians(3)
RECOGNISED = 80  # descriptor matches past which older keyframes are not asked


class Graph:
    def __init__(self, rig: Rig, calibration: Estimate, first: Shot) -> None:
        self.rig = rig
        self.estimate = Estimate(dict(calibration.lenses), dict(calibration.mounts))
        self.shots: list[Shot] = []  # keyframes and the instants between them, until they retire
        self.metric = False
        self.add(first, Fix(np.eye(4), [], {}))

    @property
    def keyframes(self) -> list[Shot]:
        return [shot for shot in self.shots if shot.instant in self.estimate.poses]

    def add(self, shot: Shot, fix: Fix) -> None:
        estimate = self.estimate
        estimate.landmarks.update(fix.landmarks)
        estimate.poses[shot.instant] = fix.pose
        self.pull_surfaces([shot])
        for corners in shot.corners:
            if surface := shot.surfaces.get(corners.camera):
                estimate.landmarks[corners] = Landmarks.guessed(surface.at(corners.pixels).astype(float))
        add_keyframe(estimate, shot, fix)
        self.shots.append(shot)

    def locate(self, shot: Shot, proposed: np.ndarray | None) -> Fix | None:
        """A new keyframe's pose: from its tracks, else by retracing from a guess, else by descriptors."""
        before = self.keyframes[-1]
        fix = locate_keyframe(self.estimate, before, shot, proposed)
        if not is_sure(fix, before) and (recognised := self._recognise(shot)):
            fix = best_fix([fix, recognised, locate_keyframe(self.estimate, before, shot, recognised.pose)])
        if fix:
            shot.matches = self.estimate.sifted(shot.matches, fix)
        return fix

    def link(self, shots: Sequence[Shot]) -> None:
        """Give keyframes the matches that their cameras share with each other, and with the keyframe before."""
        keyframes = self.keyframes
        for shot in shots:
            cameras = [camera for camera in shot.pictures if camera in self.estimate.mounts]
            earlier = [other for other in reversed(keyframes) if other.instant < shot.instant][:3]
            for camera in cameras:
                if earlier and len(shot.matches) and self._poorly_tracked(earlier[0], shot, camera):
                    link(self.estimate, earlier[0], camera, shot, camera)
            for source, target in permutations(cameras, 2):
                # Cameras that look apart may still see the same thing a moment later.
                any(link(self.estimate, other, source, shot, target) for other in [shot, *earlier[1::2]])

    def adjust(self, count: int, iterations: int, calibrate: bool = False) -> None:
        """Adjust the newest `count` keyframes, and drop the matches that then disagree."""
        keyframes = self.keyframes
        free = {shot.instant for shot in keyframes[1:][-count:]}
        hosts = {matches.host for shot in keyframes[-count:] for matches in shot.matches}
        tracks = [matches for shot in keyframes for matches in shot.matches if matches.host in hosts]
        priors = (self.rig.lens_priors, self.rig.mount_priors) if calibrate else ()
        before = dict(self.estimate.landmarks)
        errors = self.estimate.adjust(tracks, free, iterations, *priors)
        if errors and calibrate and count >= len(keyframes) - 1 and not self.rig.given_mounts:
            self._keep_unit(before)
        wrong = self._wrong_mounts(errors)
        for camera in wrong:
            self.rig.unmount(self.estimate, camera)
        if errors and not wrong:
            # While the calibration is still rough, all errors are large, and the rim's are no mismatches.
            limit = max(OUTLIER, 6 * float(np.median(np.concatenate(list(errors.values())))))
            for shot in keyframes:
                sifted = [m[errors[m] < limit] if m in errors else m for m in shot.matches]
                shot.matches = [matches for matches in sifted if len(matches)]
            self.metric = self.metric or (calibrate and turning_shows_scale(self.estimate, self.rig, keyframes))

    def drop_false_links(self) -> bool:
        """Drop the matches between cameras if motion alone turns a guessed mount well away from where they hold it.

        A row of like windows can be matched one window off, and such matches then confirm each other.
        """
        places = np.array([self.estimate.poses[shot.instant][:3, 3] for shot in self.keyframes])
        nearness = np.median([surface.typical for shot in self.keyframes for surface in shot.surfaces.values()])
        if not self.rig.mount_priors or length(np.ptp(places, axis=0)) * nearness < MIN_PARALLAX:
            return False
        estimate, tracks = self.estimate.copy(), {shot: shot.matches for shot in self.keyframes}
        own = [m for matches in tracks.values() for m in matches if m.camera == m.host.camera]
        estimate.adjust(own, [shot.instant for shot in tracks][1:], 8, self.rig.lens_priors, self.rig.mount_priors)
        turns = [
            to_step(invert(self.estimate.mounts[camera]) @ estimate.mounts[camera])[3:] for camera in estimate.mounts
        ]
        if length(np.array(turns)).max() < DISPUTED:
            return False
        before, self.estimate = self.estimate.landmarks, estimate
        if not self.rig.given_mounts:
            self._keep_unit(before)
        for shot, matches in tracks.items():
            shot.matches = [m for m in matches if m.camera == m.host.camera]
        return True

    def make_metric(self, shot: Shot) -> bool:
        """Try to measure the scale at a keyframe, and put the map into metres. Returns whether that happened."""
        scale = None if self.metric else stereo_scale(self.estimate, self.rig, shot)
        if scale is None:
            return False
        self.metric = True
        self.estimate.rescale(scale)
        for other in self.shots:
            other.motion = stretched(other.motion, scale)
            other.surfaces = {camera: surface.scaled(scale) for camera, surface in other.surfaces.items()}
        return True

    def pull_surfaces(self, shots: Sequence[Shot]) -> None:
        for shot in shots:
            for camera in shot.surfaces.keys() & self.estimate.mounts.keys():
                shot.surfaces[camera] = shot.surfaces[camera].pulled(*self.sightings(shot, camera))

    def sightings(self, shot: Shot, camera: str) -> tuple[np.ndarray, ...]:
        return self.estimate.sightings(shot.tracks(camera), self.estimate.map_from_camera(camera, shot.instant))

    def level(self) -> None:
        """Turn the map so that z is up: by the rig's own frame if it is the user's, else by the ground."""
        estimate, keyframes = self.estimate, self.keyframes
        first = estimate.poses[keyframes[0].instant]
        turn = (
            invert(first)
            if self.rig.has_base
            else level_from_map(estimate, keyframes) @ compose(np.eye(3), -first[:3, 3])
        )
        estimate.poses = {instant: turn @ pose for instant, pose in estimate.poses.items()}

    def placements(self, shot: Shot) -> list[Placement]:
        poses = self.estimate.poses
        pose = poses.get(shot.instant)
        if pose is None:
            keyframe = max((instant for instant in poses if instant < shot.instant), default=min(poses))
            fix = self.estimate.locate(shot.matches, poses[keyframe] @ shot.motion)
            pose = fix.pose if fix else None
        return [] if pose is None else self.estimate.placements(shot, pose)

    def forget_before(self, instant: int) -> None:
        """Drop the older instants. The last few keyframes stay in the estimate, since tracks start in them."""
        estimate = self.estimate
        self.shots = [shot for shot in self.shots if shot.instant >= instant]
        oldest = min(sorted(other for other in estimate.poses if other < instant)[-TRACK_LIFE:])
        estimate.poses = {other: pose for other, pose in estimate.poses.items() if other >= oldest}
        estimate.landmarks = {host: found for host, found in estimate.landmarks.items() if host.instant >= oldest}

    def release_pictures(self) -> None:
        with_surfaces = [shot for shot in self.keyframes if shot.surfaces]
        for shot in self.keyframes[:-RECENT]:
            if shot not in with_surfaces[-1:]:
                shot.pictures = {}

    def _keep_unit(self, before: Mapping[Corners, Landmarks]) -> None:
        """Nothing measured holds the map's size, and the priors on the mounts would shrink it a little each time."""
        now = self.estimate.landmarks
        old, new = (np.concatenate([side[host].inverse_range for host in before]) for side in (before, now))
        scale = float(np.median((new + 1e-9) / (old + 1e-9)))
        self.estimate.rescale(scale)
        self.estimate.mounts = {camera: stretched(mount, scale) for camera, mount in self.estimate.mounts.items()}

    def _recognise(self, shot: Shot) -> Fix | None:
        """Place a keyframe by descriptor matches with the recent ones, which then join its tracks."""
        estimate, matches, guesses = self.estimate, list(shot.matches), {}
        for source in [other for other in reversed(self.keyframes) if other.pictures and other.surfaces][:3]:
            for camera in sorted(shot.surfaces.keys() & estimate.mounts.keys()):
                if pair := pair_up(estimate.lenses, source, camera, shot, camera):
                    source.corners = [*source.corners, *pair.landmarks]
                    estimate.landmarks.update(pair.landmarks)
                    matches += pair.inliers
                    map_from_camera = estimate.map_from_camera(camera, source.instant) @ pair.pose
                    guesses[pair.support] = map_from_camera @ invert(estimate.mounts[camera])
            if max(guesses, default=0) >= RECOGNISED:
                break
        return estimate.locate(matches, guesses[max(guesses)]) if guesses else None

    @staticmethod
    def _poorly_tracked(before: Shot, shot: Shot, camera: str) -> bool:
        tracked = sum(len(matches) for matches in shot.matches if matches.camera == camera)
        return tracked < 0.4 * sum(map(len, before.tracks(camera)))

    def _wrong_mounts(self, errors: dict[Matches, np.ndarray]) -> list[str]:
        """The cameras with a guessed mount whose own tracks mostly contradict the rig's motion."""
        votes: Counter[str] = Counter()
        for matches, error in errors.items():
            if matches.camera == matches.host.camera:
                votes[matches.camera] += int(np.sign(OUTLIER - error).sum())
        return [camera for camera in self.rig.mount_priors if votes[camera] < 0]
