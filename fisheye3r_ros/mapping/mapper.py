"""Frames in, poses and points out. Knows nothing of ROS or of files."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.frames import Instant
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.mapping import snapshot
from fisheye3r_ros.mapping.backend import Backend
from fisheye3r_ros.mapping.cameras import make_cameras
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.occupancy import OccupancyGrid
from fisheye3r_ros.mapping.piece import Piece
from fisheye3r_ros.mapping.proposal import Proposal
from fisheye3r_ros.mapping.results import MEASURED_SCALES, CameraSummary, DepthImage, Extension, Placement, Segment
from fisheye3r_ros.mapping.tracker import KEYFRAME_INTERVAL, Tracker
from fisheye3r_ros.mapping.tracks import Shot
from fisheye3r_ros.models.clip_predictor import Layers
from fisheye3r_ros.models.prediction import Predictor

Window = list[Shot]


class Mapper:
    """`track` gives poses at the cameras' rate, and `extend` grows and corrects the map behind it.

    One thread may call `track` while one other calls the methods from `next_window` down.
    """

    def __init__(
        self,
        model: Predictor,
        cameras: Sequence[str],
        config: MappingConfig,
        keyframe_interval: int = KEYFRAME_INTERVAL,
    ) -> None:
        self.lost = self._withholding = False
        self.localised = True  # False while the poses would be in a frame other than the map's
        self._model, self._cameras = model, make_cameras(cameras, config)
        self._tracker, self._backend = Tracker(config.window, keyframe_interval), Backend(model, self._cameras, config)
        self._atlas = self._backend.atlas
        self._lock = threading.Lock()  # for the two things that the halves pass each other:
        self._waiting: Window = []
        self._correction: tuple[Estimate, int, bool] | None = None
        self._finished: dict[Piece, Segment] = {}
        self._resumed: snapshot.Run | None = None

    def calibrate(
        self, camera: str, lens: Lens | None = None, mount: np.ndarray | None = None, mask: np.ndarray | None = None
    ) -> None:
        """Give a camera's lens, its pose in metres on a base whose z axis is up, or its mask. None is needed."""
        if mask is not None:
            self._cameras[camera].given_mask = mask
        if lens is not None:
            self._cameras[camera].given_lens = lens
        if mount is not None:
            self._cameras[camera].given_mount = mount

    def add(self, instant: Instant) -> None:
        """Both halves in turn, for recordings. The same input always gives the same map."""
        self.track(instant, hurried=False)
        if window := self.next_window():
            self._take_in(window, hurried=False)

    def track(self, instant: Instant, hurried: bool = True) -> list[Placement]:
        """The poses of an instant's frames: none before the first window, and none that the tracks cannot vouch for.

        A rig gets fewer keyframes if it is `hurried`.
        """
        with self._lock:
            correction, self._correction = self._correction, None
        if correction:
            estimate, newest, self.localised = correction
            self._tracker.adopt(estimate, newest)
        pictures, stamps, frames_before = {}, {}, self._frames()
        for frame in instant.frames:
            camera = self._cameras[frame.camera]
            if refusal := camera.refusal(frame):
                self._backend.warn(f"Frames of '{frame.camera}' were left out: {refusal}.")
            else:
                pictures[frame.camera], stamps[frame.camera] = camera.picture(frame), frame.stamp
        if not pictures:
            return []
        shot = Shot(instant.stamp, stamps, [], odometry=instant.odometry, frames_before=frames_before)
        fix = self._tracker.track(shot, pictures, hurried)
        self._withholding = not fix or not self.localised or self._tracker.rests_on_a_guess(fix)
        placements = self._tracker.estimate.placements(shot, fix.pose) if fix and not self._withholding else []
        shot.announced = {placement.camera for placement in placements}
        self.lost = not fix and bool(self._tracker.estimate.poses)
        if shot.keyframe or shot.matches:
            with self._lock:
                self._waiting.append(shot)
        return placements

    @property
    def backlog(self) -> int:
        """How many windows wait. Without a pose, every keyframe is urgent enough to be one."""
        keyframes = [shot for shot in self._waiting if shot.keyframe]
        urgent = (
            (self._withholding and self.localised) or self.lost or any(shot.introduces_camera for shot in keyframes)
        )
        return len(keyframes) // (1 if urgent else self._backend.window - 1)

    @property
    def waiting_keyframes(self) -> int:
        """Those that wait for a window or are in one, as of the last `track`."""
        return self._tracker.waiting

    def next_window(self, flush: bool = False) -> Window | None:
        """All instants that wait, if they hold enough keyframes or `flush` is set."""
        with self._lock:
            if not (self._waiting and (flush or self.backlog)):
                return None
            window, self._waiting = self._waiting, []
        return window

    def extend(self, window: Window, seen: int | None = None) -> Extension | None:
        """Run the network on a window, correct it and fuse it. None if nothing of it could be placed.

        To save time, the network can be held to `seen` of the keyframes, the newest among them. The rest get no depth.
        """
        new, piece = self._take_in(window, hurried=True, seen=seen), self._atlas.growing
        if not new or not piece or self._atlas.home:
            return None
        return Extension(new[-1].instant, piece.fusion.cloud_of(new), piece.late_placements(), self._backend.moved)

    def finish(self) -> list[Segment]:
        """Everything so far after a last adjustment, largest segment first. Mapping may go on afterwards."""
        backend, window = self._backend, self.next_window(flush=True)
        if window:
            backend.extend(window)
        backend.start_over(Proposal({}), patience=2)
        if self._atlas.growing:
            self._atlas.growing.polish()
            self._hand_over()
        segments = [(piece, piece.finish()) for piece in self._atlas.pieces]
        self._finished = dict(sorted(segments, key=lambda entry: -len(entry[1].placements)))
        return list(self._finished.values())

    def depth_images(self, keyframes_only: bool = False) -> Iterator[DepthImage]:
        """After `finish`: of every placed frame, or of the keyframes that are still in memory."""
        for index, (piece, segment) in enumerate(self._finished.items()):
            if keyframes_only:
                yield from piece.fusion.keyframe_depth(piece.graph.keyframes, index)
            else:
                yield from piece.fusion.depth_images(segment.placements, index)

    def newest_depth(self) -> list[DepthImage]:
        """Of each camera's newest keyframe."""
        if not (piece := self._atlas.shown):
            return []
        newest = {camera: shot for shot in piece.graph.keyframes for camera in shot.surfaces}
        images = piece.fusion.keyframe_depth(sorted(set(newest.values()), key=lambda shot: shot.instant), 0)
        return list({image.camera: image for image in images}.values())

    def newest_layers(self) -> dict[str, tuple[int, Layers]]:
        """The stamp of each camera's newest keyframe, and the further pictures that the backbone has of it."""
        return dict(self._backend.layers)

    def cloud(self, points: int | None = None) -> Cloud:
        """The fused map around the rig. Asking for at most so many `points` of it, evenly thinned, is quicker."""
        return self._atlas.shown.fusion.cloud(points) if self._atlas.shown else Cloud()

    def grid(self) -> OccupancyGrid | None:
        return self._atlas.shown.fusion.grid(whole=False) if self._atlas.shown else None

    def path(self, camera: str) -> list[Placement]:
        """Where the camera was at this run's keyframes."""
        mount, piece = self._backend.estimate.mounts.get(camera), self._atlas.shown
        if mount is None or not piece:
            return []
        stops = sorted(piece.graph.route.stops.items())
        return [Placement(camera, instant, stop.pose @ mount) for instant, stop in stops if instant >= 0]

    def records(self) -> Iterator[tuple[str, bytes]]:
        """The whole map as named parts, for `restore`."""
        return snapshot.records(self._atlas, self._model.name, self._resumed)

    def restore(self, read: Callable[[str], bytes], resume: bool = False) -> None:
        """Before the first instant, take in a saved map: to localise in it, or to `resume` the run that made it."""
        run = snapshot.restore(self._atlas, self._model, read, resume)
        self.localised = not self._atlas.home
        if run and resume:
            self._resumed, self._backend.first_calibration = run, run.calibration.copy()
            self._atlas.rig.adopt(run.calibration, run.reach)

    @property
    def resume_stamp(self) -> int | None:
        """After `restore`: the input goes on with the instants later than this."""
        return self._resumed.instant - 1 if self._resumed else None

    def summary(self) -> dict[str, CameraSummary]:
        lenses, mounts, frames = (
            dict(self._backend.estimate.lenses),
            dict(self._backend.estimate.mounts),
            self._frames(),
        )
        return {
            name: replace(camera.summary(lenses.get(name), mounts.get(name)), frames=frames[name])
            for name, camera in self._cameras.items()
        }

    @property
    def metric(self) -> bool:
        """Whether the scale was measured, and not guessed."""
        return self.scale_source in MEASURED_SCALES

    @property
    def scale_source(self) -> str:
        return piece.graph.scale_source if (piece := self._atlas.shown) else "none"

    @property
    def segment(self) -> int:
        """The number of the segment whose origin the map has."""
        return piece.origin if (piece := self._atlas.shown) else 0

    @property
    def loops(self) -> int:
        return sum(piece.loops for piece in self._atlas.pieces)

    @property
    def warnings(self) -> list[str]:
        estimate = self._backend.estimate
        doubted = [
            f"The images of '{name}' contradict its calibration, which is not followed: its lens is estimated instead."
            for name, camera in self._cameras.items()
            if camera.doubted
        ]
        unplaced = [
            f"'{name}' is not placed: it shares no view with the other cameras, and has not moved enough with them. "
            "Move the rig, or give its mounts."
            for name in estimate.lenses.copy()
            if name not in estimate.mounts
        ]
        return self._backend.warnings + self._atlas.warnings + doubted + unplaced

    def _frames(self) -> dict[str, int]:
        earlier = self._resumed.frames_before if self._resumed else {}
        return {name: camera.frames + earlier.get(name, 0) for name, camera in self._cameras.items()}

    def _take_in(self, window: Window, hurried: bool, seen: int | None = None) -> list[Shot]:
        new = self._backend.extend(window, hurried, seen)
        self._hand_over()
        return new

    def _hand_over(self) -> None:
        with self._lock:
            self._correction = self._backend.estimate.copy(), self._backend.newest, not self._atlas.home
