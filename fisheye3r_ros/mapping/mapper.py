"""Frames in, poses and points out. Knows nothing of ROS or of files."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence

import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.frames import Instant
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.mapping.backend import Backend
from fisheye3r_ros.mapping.cameras import make_cameras
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.piece import Piece
from fisheye3r_ros.mapping.proposal import Proposal
from fisheye3r_ros.mapping.results import CameraSummary, DepthImage, Extension, Placement, Segment
from fisheye3r_ros.mapping.tracker import Tracker
from fisheye3r_ros.mapping.tracks import Shot
from fisheye3r_ros.models.prediction import Predictor

Window = list[Shot]


class Mapper:
    """`track` gives poses at the cameras' rate, and `extend` grows and corrects the map behind it.

    One thread may call `track` while one other calls the methods from `next_window` down.
    """

    def __init__(
        self, model: Predictor, cameras: Sequence[str], config: MappingConfig, keep_depth: bool = False
    ) -> None:
        self.lost = self._withholding = False
        self._cameras = make_cameras(cameras, config)
        self._new_per_window = config.window - 1
        self._tracker, self._backend = Tracker(), Backend(model, self._cameras, config, keep_depth)
        self._lock = threading.Lock()  # for the two things that the halves pass each other:
        self._waiting: Window = []
        self._correction: tuple[Estimate, int] | None = None
        self._finished: list[Piece] = []

    def calibrate(
        self, camera: str, lens: Lens | None = None, mount: np.ndarray | None = None, mask: np.ndarray | None = None
    ) -> None:
        """Give a camera's lens, its pose in metres on a base whose z axis is up, or the pixels to use. None is needed."""
        if mask is not None:
            self._cameras[camera].given_mask = mask
        if lens is not None:
            self._cameras[camera].given_lens = lens
        if mount is not None:
            self._cameras[camera].given_mount = mount

    def add(self, instant: Instant) -> None:
        """Both halves in turn, for recordings. The same input always gives the same map."""
        self.track(instant)
        if window := self.next_window():
            self._take_in(window)

    def track(self, instant: Instant) -> list[Placement]:
        """The poses of an instant's frames: none before the first window, and none that the tracks cannot vouch for."""
        with self._lock:
            correction, self._correction = self._correction, None
        if correction:
            self._tracker.adopt(*correction)
        pictures, stamps = {}, {}
        for frame in instant.frames:
            camera = self._cameras[frame.camera]
            if refusal := camera.refusal(frame):
                self._backend.warn(f"Frames of '{frame.camera}' were left out: {refusal}.")
            else:
                pictures[frame.camera], stamps[frame.camera] = camera.picture(frame), frame.stamp
        if not pictures:
            return []
        shot, fix = self._tracker.track(instant.stamp, stamps, pictures)
        self._withholding = not fix or self._tracker.rests_on_a_guess(fix)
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
        urgent = self._withholding or any(shot.introduces_camera for shot in keyframes)
        return len(keyframes) // (1 if urgent else self._new_per_window)

    def next_window(self, flush: bool = False) -> Window | None:
        """All instants that wait, if they hold enough keyframes or `flush` is set."""
        with self._lock:
            if not (self._waiting and (flush or self.backlog)):
                return None
            window, self._waiting = self._waiting, []
        return window

    def extend(self, window: Window) -> Extension | None:
        """Run the network on a window, correct it and fuse it. None if nothing of it could be placed."""
        new = self._take_in(window)
        if not new:
            return None
        piece = self._backend.pieces[-1]
        return Extension(new[-1].instant, piece.fusion.cloud_of(new), piece.late_placements())

    def finish(self) -> list[Segment]:
        """Everything so far after a last adjustment, largest segment first. Mapping may go on afterwards."""
        backend, window = self._backend, self.next_window(flush=True)
        if window:
            backend.extend(window)
        backend.start_over(Proposal({}), patience=2)
        if backend.pieces:
            backend.pieces[-1].polish()
            self._hand_over()
        segments = {piece: piece.finish() for piece in backend.pieces}
        self._finished = sorted(segments, key=lambda piece: -len(segments[piece].placements))
        return [segments[piece] for piece in self._finished]

    def depth_images(self) -> Iterator[DepthImage]:
        """After `finish`: of every placed frame with `keep_depth`, else of the keyframes still in memory."""
        for index, piece in enumerate(self._finished):
            yield from piece.depth_images(index)

    def cloud(self) -> Cloud:
        """The fused map of the current segment."""
        return self._backend.pieces[-1].fusion.cloud() if self._backend.pieces else Cloud()

    def summary(self) -> dict[str, CameraSummary]:
        lenses = dict(self._backend.estimate.lenses)
        return {name: camera.summary(lenses.get(name)) for name, camera in self._cameras.items()}

    @property
    def metric(self) -> bool:
        """Whether the scale was measured, and not guessed."""
        return bool(self._backend.pieces) and self._backend.pieces[-1].graph.metric

    @property
    def scale_source(self) -> str:
        return "rig" if self.metric else "network" if self._backend.pieces else "none"

    @property
    def segment(self) -> int:
        """Counts up when the map begins again with a new origin."""
        return max(len(self._backend.pieces) - 1, 0)

    @property
    def warnings(self) -> list[str]:
        unplaced = [name for name in self._backend.estimate.lenses.copy() if name not in self._backend.estimate.mounts]
        return self._backend.warnings + [
            f"'{name}' is not placed: it shares no view with the other cameras, and has not moved enough with them. "
            "Move the rig, or give its mounts."
            for name in unplaced
        ]

    def _take_in(self, window: Window) -> list[Shot]:
        new = self._backend.extend(window)
        self._hand_over()
        return new

    def _hand_over(self) -> None:
        with self._lock:
            self._correction = self._backend.estimate.copy(), self._backend.newest
