"""Everything that is solved for (lenses, mounts, poses, landmarks), and the ways to solve for it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby

import numpy as np

from fisheye3r_ros.geometry.bundle import Beliefs, Bundle
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.ray_errors import Observations, Unknowns
from fisheye3r_ros.geometry.solver import minimise
from fisheye3r_ros.geometry.transforms import from_step, invert, length, stretched, to_step
from fisheye3r_ros.mapping.landmarks import Fix, Landmarks
from fisheye3r_ros.mapping.results import Placement
from fisheye3r_ros.mapping.route import Moves
from fisheye3r_ros.mapping.tracks import Corners, Matches, Shot, kept, pixels_of, spans

OUTLIER = 2.5  # pixels
TOLERANCE = 0.8
MIN_INLIERS = 20
# The network's guesses carry a young map. They share one bias, so once there are tracks enough they count for less.
DOUBT = 3.0
SIMULTANEOUS = 500_000  # ns

Stride = tuple[int, int, float, float]  # two instants, the measured distance between them, and its deviation


@dataclass
class Estimate:
    lenses: dict[str, Lens] = field(default_factory=dict)
    mounts: dict[str, np.ndarray] = field(default_factory=dict)  # rig_from_camera; a camera without one takes no part
    poses: dict[int, np.ndarray] = field(default_factory=dict)  # map_from_rig at keyframes
    landmarks: dict[Corners, Landmarks] = field(default_factory=dict)
    delays: dict[int, dict[str, int]] = field(default_factory=dict)  # ns after their instant at which frames were taken
    on_wheels: bool = False  # odometry is that of the rig's own frame, and in the map's unit

    def copy(self) -> Estimate:
        """Values are replaced and never changed in place, so a copy is safe in another thread."""
        calibration = dict(self.lenses), dict(self.mounts)
        return Estimate(*calibration, dict(self.poses), dict(self.landmarks), dict(self.delays), self.on_wheels)

    def note_delays(self, shot: Shot) -> None:
        if max(shot.stamps.values()) - shot.instant > SIMULTANEOUS:
            self.delays[shot.instant] = {camera: stamp - shot.instant for camera, stamp in shot.stamps.items()}

    def lags(self, instant: int, pose: np.ndarray) -> dict[str, np.ndarray]:
        """How far the rig had gone on when each late frame was taken, at its speed between the keyframes around."""
        if instant not in self.delays:
            return {}
        start = max((other for other in self.poses if other < instant), default=instant)
        end = min((other for other in self.poses if other > instant), default=instant)
        back, on = to_step(invert(pose) @ np.array([pose if at == instant else self.poses[at] for at in (start, end)]))
        steps = np.outer([*self.delays[instant].values()], on - back) / max(end - start, 1)
        return dict(zip(self.delays[instant], from_step(steps), strict=True))

    def mount_at(self, camera: str, instant: int) -> np.ndarray:
        """Where a keyframe's picture was taken, from the rig's pose at its instant."""
        lag = self.lags(instant, self.poses[instant]).get(camera)
        return self.mounts[camera] if lag is None else lag @ self.mounts[camera]

    def map_from_camera(self, camera: str, instant: int) -> np.ndarray:
        return self.poses[instant] @ self.mount_at(camera, instant)

    def placements(self, shot: Shot, pose: np.ndarray) -> list[Placement]:
        lags = self.lags(shot.instant, pose)
        return [
            Placement(camera, stamp, pose @ lags.get(camera, np.eye(4)) @ self.mounts[camera])
            for camera, stamp in shot.stamps.items()
            if camera in self.mounts
        ]

    def driven(self, pose: np.ndarray, start: Shot, end: Shot) -> np.ndarray | None:
        """Where odometry takes the rig from `pose` between two instants."""
        if not self.on_wheels or start.odometry is None or end.odometry is None:
            return None
        return pose @ invert(start.odometry) @ end.odometry

    def velocity(self) -> np.ndarray:
        """The rig's step per nanosecond between the last two keyframes."""
        first, last = (sorted(self.poses)[-2:] * 2)[:2]
        return to_step(invert(self.poses[first]) @ self.poses[last]) / max(last - first, 1)

    def rescale(self, factor: float) -> None:
        self.move({instant: (stretched(pose, factor), factor) for instant, pose in self.poses.items()})

    def move(self, moves: Moves) -> None:
        self.poses = {instant: moves[instant][0] if instant in moves else pose for instant, pose in self.poses.items()}
        self.landmarks = dict(self.landmarks)
        for host, old in self.landmarks.items():
            if host.instant in moves and (factor := moves[host.instant][1]) != 1:
                nearness, information = old.inverse_range / factor, old.information * factor**2
                self.landmarks[host] = replace(old, inverse_range=nearness, information=information)

    def usable(self, tracks: Sequence[Matches]) -> list[Matches]:
        return [
            matches
            for matches in tracks
            if matches.host in self.landmarks
            and matches.host.instant in self.poses
            and matches.host.camera in self.mounts
            and matches.camera in self.mounts
        ]

    def sifted(self, tracks: Sequence[Matches], fix: Fix) -> list[Matches]:
        """A fix's inliers, and those of the tracks that it could not judge."""
        judged = self.usable(tracks)
        return fix.inliers + [matches for matches in tracks if matches not in judged]

    def sightings(self, tracks: Sequence[Matches], map_from_camera: np.ndarray) -> tuple[np.ndarray, ...]:
        """The pixels of the usable tracks of a picture, their inverse ranges from it, and the relative deviations."""
        if not (tracks := self.usable(tracks)):
            return np.empty((0, 2)), np.empty(0), np.empty(0)
        counts, known = [len(matches) for matches in tracks], [(m.index, self.landmarks[m.host]) for m in tracks]
        nearness = np.concatenate([landmarks.inverse_range[index] for index, landmarks in known])
        information = np.concatenate([landmarks.information[index] for index, landmarks in known])
        deviation = 1 / (nearness * np.sqrt(information) + 1e-3)
        rays = np.concatenate(
            [
                self.lenses[camera].unproject(np.concatenate([m.host.pixels.take(m.index, 0) for m in run]))
                for camera, run in groupby(tracks, lambda matches: matches.host.camera)
            ]
        )
        hosts = np.array([self.map_from_camera(matches.host.camera, matches.host.instant) for matches in tracks])
        here = np.repeat((invert(hosts) @ map_from_camera[:, 3])[:, :3], counts, 0)
        nearness = nearness / length(rays - nearness[:, None] * here)
        seen = np.isfinite(nearness)
        return pixels_of(tracks).compress(seen, 0), nearness[seen], deviation[seen]

    def locate(self, tracks: Sequence[Matches], guess: np.ndarray) -> Fix | None:
        """The pose of the one instant that `tracks` lead into, unless too few of them agree on one."""
        tracks = self.usable(tracks)
        if sum(map(len, tracks)) < MIN_INLIERS:
            return None
        instant = tracks[0].instant
        problem = _Problem(replace(self, poses={**self.poses, instant: guess}), tracks)
        known = [self.landmarks[host] for host in problem.hosts]
        held = np.concatenate([landmarks.information for landmarks in known])
        information = held + np.concatenate([landmarks.prior[1] for landmarks in known])
        bundle = problem.bundle(problem.start.inverse_ranges, information, [instant])
        state = problem.start
        for _ in range(4):  # from a tolerance that takes in most matches down to the usual one
            bundle.tolerance = max(TOLERANCE, float(np.median(bundle.errors(state))))
            state = minimise(bundle, state, 3)
            if bundle.tolerance == TOLERANCE:
                break
        agree = bundle.errors(state) < OUTLIER
        if agree.sum() < MIN_INLIERS or agree.mean() < 0.3:
            return None
        landmarks = problem.landmarks(state, held + bundle.information(state))
        return Fix(state.poses[problem.instants[instant]], kept(tracks, agree), landmarks)

    def adjust(
        self,
        tracks: Sequence[Matches],
        instants: Collection[int],
        iterations: int,
        lenses: Mapping[str, Lens] | None = None,
        mounts: Mapping[str, tuple[np.ndarray, np.ndarray]] | None = None,
        strides: Sequence[Stride] = (),
        doubt: float = 1.0,
        tolerance: float = TOLERANCE,
    ) -> dict[Matches, np.ndarray]:
        """Refine the tracks' landmarks, the poses of `instants`, and the `lenses` and `mounts` named with their priors.

        `doubt` widens what is expected of the network's guesses. Returns the errors in pixels.
        """
        tracks = [matches for matches in self.usable(tracks) if matches.instant in self.poses]
        if not tracks:
            return {}
        problem = _Problem(self, tracks)
        mean, information = np.concatenate([self.landmarks[host].prior for host in problem.hosts], 1)
        bundle = problem.bundle(mean, information / doubt**2, instants, lenses or {}, mounts or {}, strides, doubt)
        bundle.tolerance = max(tolerance, float(np.median(bundle.errors(problem.start))))
        state = minimise(bundle, problem.start, iterations)
        self.poses.update(zip(problem.instants, state.poses, strict=True))
        self.mounts.update(zip(problem.cameras, state.mounts, strict=True))
        self.lenses.update(zip(problem.cameras, state.lenses, strict=True))
        for host, found in problem.landmarks(state, bundle.information(state)).items():
            # Those that no match has measured go along with the others' change of scale.
            measured = found.information > 0
            self.landmarks[host] = replace(found, inverse_range=np.where(measured, found.inverse_range, found.prior[0]))
        return dict(zip(tracks, np.split(bundle.errors(state), np.cumsum(problem.seen.counts)[:-1]), strict=True))


class _Problem:
    """Numbers the names in some tracks, as the bundle wants them."""

    def __init__(self, estimate: Estimate, tracks: Sequence[Matches]) -> None:
        # In the order of time, neighbouring landmarks touch the same few poses.
        hosts = sorted(dict.fromkeys(matches.host for matches in tracks), key=lambda host: host.instant)
        self.hosts = {host: estimate.landmarks[host] for host in hosts}
        ends: list[Corners | Matches] = [*self.hosts, *tracks]
        self.instants = {instant: i for i, instant in enumerate(sorted({end.instant for end in ends}))}
        self.cameras = {camera: i for i, camera in enumerate(sorted({end.camera for end in ends}))}
        self._sizes = [len(host.pixels) for host in self.hosts]
        first = dict(zip(self.hosts, accumulate(self._sizes, initial=0), strict=False))
        lags = {instant: estimate.lags(instant, estimate.poses[instant]) for instant in self.instants}
        pairs = [(matches.host, matches) for matches in tracks] if any(lags.values()) else []
        lagging = [[lags[end.instant].get(end.camera, np.eye(4)) for end in pair] for pair in pairs]
        self.seen = Observations(
            pairs=np.array([[*self._numbers(matches.host), *self._numbers(matches)] for matches in tracks]),
            counts=np.array([len(matches) for matches in tracks]),
            landmarks=np.concatenate([first[matches.host] + matches.index for matches in tracks]),
            pixels=np.concatenate([matches.pixels for matches in tracks]),
            corners=np.concatenate([host.pixels for host in self.hosts]),
            corner_cameras=np.repeat([self.cameras[host.camera] for host in self.hosts], self._sizes),
            lags=np.array(lagging) if lagging else None,
        )
        self.start = Unknowns(
            np.array([estimate.poses[instant] for instant in self.instants]),
            np.array([estimate.mounts[camera] for camera in self.cameras]),
            tuple(estimate.lenses[camera] for camera in self.cameras),
            np.concatenate([landmarks.inverse_range for landmarks in self.hosts.values()]),
        )

    def bundle(
        self,
        mean: np.ndarray,
        information: np.ndarray,
        instants: Collection[int],
        lenses: Mapping[str, Lens] | None = None,
        mounts: Mapping[str, tuple[np.ndarray, np.ndarray]] | None = None,
        strides: Sequence[Stride] = (),
        doubt: float = 1.0,
    ) -> Bundle:
        beliefs = Beliefs(
            mean,
            information,
            [number for instant, number in self.instants.items() if instant in instants],
            {self.cameras[camera]: prior for camera, prior in (mounts or {}).items() if camera in self.cameras},
            {self.cameras[camera]: prior for camera, prior in (lenses or {}).items() if camera in self.cameras},
            [
                (self.instants[start], self.instants[end], distance, deviation)
                for start, end, distance, deviation in strides
                if start in self.instants and end in self.instants
            ],
            min(doubt, DOUBT),  # a lens has nothing else to hold it on a straight run
        )
        return Bundle(self.seen, beliefs, self.start)

    def landmarks(self, state: Unknowns, information: np.ndarray) -> dict[Corners, Landmarks]:
        return {
            host: Landmarks(state.inverse_ranges[span].copy(), information[span].copy(), old.guess, old.spread)
            for (host, old), span in zip(self.hosts.items(), spans(self._sizes), strict=True)
        }

    def _numbers(self, end: Corners | Matches) -> tuple[int, int]:
        return self.instants[end.instant], self.cameras[end.camera]
