"""The keyframes of one segment: placing them, tying them together, and adjusting them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, permutations

import numpy as np

from fisheye3r_ros.geometry.transforms import invert, length, stretched, to_step
from fisheye3r_ros.mapping.estimate import OUTLIER, Estimate, Stride
from fisheye3r_ros.mapping.landmarks import Fix, Landmarks
from fisheye3r_ros.mapping.linking import link
from fisheye3r_ros.mapping.odometry import add_keyframe
from fisheye3r_ros.mapping.results import MEASURED_SCALES, Placement
from fisheye3r_ros.mapping.rig import Rig
from fisheye3r_ros.mapping.route import Moves, Route
from fisheye3r_ros.mapping.shelf import Shelf
from fisheye3r_ros.mapping.tracks import TRACK_LIFE, Corners, Matches, Shot

RECENT = 6  # keyframes that keep their pictures, and that a local adjustment frees besides the new ones


class Graph:
    def __init__(self, rig: Rig, calibration: Estimate, shelf: Shelf) -> None:
        self.rig, self.shelf = rig, shelf
        self.estimate = Estimate(dict(calibration.lenses), dict(calibration.mounts))
        self.shots: list[Shot] = []  # keyframes and the instants between them, while they can be adjusted
        self.scale_source = "network"
        self.scale_is_held = False  # by what this run measures, and not just taken over from a segment that it met
        self._route = Route()

    @property
    def keyframes(self) -> list[Shot]:
        return [shot for shot in self.shots if shot.instant in self.estimate.poses]

    @property
    def metric(self) -> bool:
        return self.scale_source in MEASURED_SCALES

    @property
    def route(self) -> Route:
        self._route.follow(self.estimate.poses)
        return self._route

    def retired(self) -> dict[int, np.ndarray]:
        """For each keyframe on the shelf, the similarity that takes what is stored there into the map."""
        return {keyframe: stop.map_from_record for keyframe, stop in self.route.stops.items() if stop.scale}

    def add(self, shot: Shot, fix: Fix) -> None:
        estimate, route = self.estimate, self.route
        estimate.note_delays(shot)
        estimate.landmarks.update(fix.landmarks)
        estimate.poses[shot.instant] = fix.pose
        self.pull_surfaces([shot])
        for corners in shot.corners:
            if surface := shot.surfaces.get(corners.camera):
                estimate.landmarks[corners] = Landmarks.guessed(surface.at(corners.pixels).astype(float))
        add_keyframe(estimate, shot, fix)
        route.add(shot.instant, fix.pose, shot.reach, fix.support)
        self.shots.append(shot)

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

    def adjust(self, count: int, iterations: int, calibrate: bool = False, doubt: float = 1.0) -> None:
        """Adjust the newest `count` keyframes, and drop the matches that then disagree."""
        keyframes = self.keyframes
        free = keyframes[1:][-count:]
        hosts = {matches.host for shot in keyframes[-count:] for matches in shot.matches}
        tracks = [matches for shot in keyframes for matches in shot.matches if matches.host in hosts]
        priors = (self.rig.lens_priors, self.rig.mount_priors) if calibrate else ({}, {})
        before, strides = dict(self.estimate.landmarks), self._strides(keyframes[-count - 1 :])
        errors = self.estimate.adjust(tracks, {shot.instant for shot in free}, iterations, *priors, strides, doubt)
        if errors and calibrate and count >= len(keyframes) - 1 and not (self.rig.given_mounts or strides):
            self.keep_unit(before)
        self._resize_records(free, before)
        wrong = self._wrong_mounts(errors) if calibrate else []  # a rough mount first gets its chance to fit
        for camera in wrong:
            self.rig.unmount(self.estimate, camera)
        if errors and not wrong:
            # While the calibration is still rough, all errors are large, and the rim's are no mismatches.
            limit = max(OUTLIER, 6 * float(np.median(np.concatenate(list(errors.values())))))
            faulty = {matches for matches, error in errors.items() if error.max(initial=0) >= limit}
            for shot in filter(lambda shot: not faulty.isdisjoint(shot.matches), keyframes):
                sifted = [m[errors[m] < limit] if m in faulty else m for m in shot.matches]
                shot.matches = [matches for matches in sifted if len(matches)]

    def keep_unit(self, before: Mapping[Corners, Landmarks]) -> None:
        """Nothing measured holds the map's size, and the priors on the mounts would shrink it a little each time."""
        scale = 1 / self._growth(before, before)
        self.estimate.rescale(scale)
        self.estimate.mounts = {camera: stretched(mount, scale) for camera, mount in self.estimate.mounts.items()}

    def move(self, moves: Moves) -> None:
        """Put keyframes elsewhere, with all that goes with them."""
        self.route.move(moves)
        self.estimate.move(moves)
        factor = 1.0
        for shot in self.shots:
            if shot.instant in self.estimate.poses:
                factor = moves[shot.instant][1] if shot.instant in moves else 1.0
            if factor != 1:
                shot.motion = stretched(shot.motion, factor)
                shot.surfaces = {camera: surface.scaled(factor) for camera, surface in shot.surfaces.items()}

    def transform(self, pose: np.ndarray, factor: float = 1.0) -> None:
        """Scale the whole segment about its origin, and then move it."""
        self.move({key: (pose @ stretched(stop.pose, factor), factor) for key, stop in self.route.stops.items()})
        if self.shots:
            self.rig.rescale(self.estimate, factor)

    def pull_surfaces(self, shots: Sequence[Shot]) -> None:
        for shot in shots:
            for camera in shot.surfaces.keys() & self.estimate.mounts.keys():
                shot.surfaces[camera] = shot.surfaces[camera].pulled(*self.sightings(shot, camera))

    def sightings(self, shot: Shot, camera: str) -> tuple[np.ndarray, ...]:
        return self.estimate.sightings(shot.tracks(camera), self.estimate.map_from_camera(camera, shot.instant))

    def placements(self, shot: Shot) -> list[Placement]:
        pose = self._pose(shot)
        return [] if pose is None else self.estimate.placements(shot, pose)

    def settle(self, shots: Iterable[Shot]) -> None:
        """Fix instants to the keyframe before them, and let go of their tracks. Those that fit nowhere go."""
        for shot in shots:
            if (pose := self._pose(shot)) is None:
                shot.stamps = {}
            else:
                shot.motion = invert(self.estimate.poses[self._keyframe_before(shot)]) @ pose
            shot.matches, shot.corners, shot.settled = [], [], True

    def forget_before(self, instant: float) -> None:
        """Leave the older instants to the route. The last few keyframes stay in the estimate, as tracks start there."""
        estimate = self.estimate
        self._route.follow(estimate.poses)
        self.shots = [shot for shot in self.shots if shot.instant >= instant]
        oldest = min(sorted(key for key in estimate.poses if key < instant)[-TRACK_LIFE:]) if self.shots else instant
        estimate.poses = {other: pose for other, pose in estimate.poses.items() if other >= oldest}
        estimate.delays = {other: delays for other, delays in estimate.delays.items() if other >= oldest}
        estimate.landmarks = {host: found for host, found in estimate.landmarks.items() if host.instant >= oldest}

    def release_pictures(self) -> None:
        keyframes = self.keyframes
        shared = [shot for shot in keyframes if shot.surfaces][-1:]
        for shot in keyframes[:-RECENT]:
            if shot not in shared:
                shot.pictures = {}

    def _pose(self, shot: Shot) -> np.ndarray | None:
        if shot.instant in self.estimate.poses:
            return self.estimate.poses[shot.instant]
        tracked = self.estimate.poses[self._keyframe_before(shot)] @ shot.motion
        if shot.settled:
            return tracked
        fix = self.estimate.locate(shot.matches, tracked)
        return fix.pose if fix else None

    def _keyframe_before(self, shot: Shot) -> int:
        return max(instant for instant in self.estimate.poses if instant < shot.instant)

    def _strides(self, keyframes: Sequence[Shot]) -> list[Stride]:
        """Measured distances, which keep the scale from drifting where no baseline holds it."""
        strides = []
        for start, end in pairwise(keyframes):
            if end.stride is not None:
                turn = length(
                    to_step(invert(self.estimate.poses[start.instant]) @ self.estimate.poses[end.instant])[3:]
                )
                # A camera at an unknown place on the vehicle swings round in a turn.
                lever = 0.05 if self.rig.given_mounts or self.scale_source == "height" else 1.0
                strides.append((start.instant, end.instant, end.stride, 0.002 + 0.01 * end.stride + lever * turn))
        return strides

    def _growth(self, hosts: Iterable[Corners], before: Mapping[Corners, Landmarks]) -> float:
        """The factor by which the ranges of these hosts' landmarks have grown."""
        ratios = [
            (before[host].inverse_range + 1e-9) / (self.estimate.landmarks[host].inverse_range + 1e-9)
            for host in hosts
            if host in before
        ]
        return float(np.median(np.concatenate(ratios))) if ratios else 1.0

    def _resize_records(self, shots: Sequence[Shot], before: Mapping[Corners, Landmarks]) -> None:
        for shot in shots:
            if (stop := self._route.stops[shot.instant]).scale:
                stop.scale *= self._growth([matches.host for matches in shot.matches] + shot.corners, before)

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
