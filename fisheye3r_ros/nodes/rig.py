"""All cameras together: their frames as instants on one clock, and their calibration from wherever it comes."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

import numpy as np
from rclpy.node import Node

from fisheye3r_ros.config import Config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.camera_settings import read_camera_settings
from fisheye3r_ros.formats.shots import Shot
from fisheye3r_ros.formats.tf_tree import TransformTree, upright
from fisheye3r_ros.formats.topics import optical_frames
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.mapping.synchronizer import Synchronizer
from fisheye3r_ros.nodes.camera import PATIENCE, Camera
from fisheye3r_ros.nodes.timeline import Timeline

LATE = 10  # frames in a row that come after their instant has left, before that is a problem


class Rig:
    """Only `live` cameras are expected to keep sending."""

    def __init__(
        self,
        node: Node,
        topics: Mapping[str, str],
        config: Config,
        on_instants: Callable[[list[list[Shot]]], None],
        on_rewind: Callable[[], None],
        live: bool,
    ) -> None:
        named = config.node.camera_frames
        if named and len(named) != len(topics):
            raise Fisheye3RError(f"camera_frames needs one frame for each of {', '.join(topics)}, not {len(named)}.")
        self._named_frames = dict(zip(topics, named, strict=False))
        self._config, self._on_instants, self._on_rewind = config, on_instants, on_rewind
        self.live, self.ended = live, False
        self.settings = read_camera_settings(config.input, topics)
        self._timeline = Timeline(self._on_shot, self._rewind, self._sending)
        self.cameras = [Camera(node, *entry, config, self.settings, self._timeline.add) for entry in topics.items()]
        self._synchronize()

    @property
    def silent(self) -> bool:
        return all(time.monotonic() - camera.heard > PATIENCE for camera in self.cameras)

    def refresh(self) -> None:
        for camera in self.cameras:
            camera.refresh()
        self._timeline.settle()

    def stop(self) -> None:
        for camera in self.cameras:
            camera.stop()

    def frames(self) -> dict[str, str]:
        """The optical frame of each camera that has sent an image."""
        heard = {c.name: self._named_frames.get(c.name, c.frame_id) for c in self.cameras if c.frame_id is not None}
        taken = self._config.node.map_frame
        return optical_frames({name: "" if frame == taken else frame for name, frame in heard.items()})

    def calibrate(self, mapper: Mapper, tree: TransformTree) -> Mapping[str, np.ndarray]:
        """A calibration file overrules CameraInfo and TF. Returns the mounts."""
        calibration = self.settings.calibration
        mounts = calibration.mounts or upright(*tree.mounts(self.frames()))
        for camera in self.cameras:
            lens = calibration.lenses.get(camera.name, camera.lens)
            mapper.calibrate(camera.name, lens=lens, mount=mounts.get(camera.name))
        return mounts

    def clock_problem(self, camera: str) -> str:
        """Why this camera's frames come but cannot be used, if that is so."""
        if self._timeline.is_astray(camera):
            return "Its clock is not that of the other cameras, so its frames are left out. Set use_arrival_time."
        if self._late.get(camera, 0) >= LATE:
            return "Its stamps stand still or trail the others' (see skew). Set time_offsets or use_arrival_time."
        return ""

    def _synchronize(self) -> None:
        names, tolerance = [camera.name for camera in self.cameras], self._config.mapping.sync_tolerance
        waits = {"give_up": PATIENCE} if self.live else {"patience": PATIENCE}  # a recording is in no hurry
        self.synchronizer = Synchronizer[Shot](names, tolerance, **waits)
        self._late: dict[str, int] = {}

    def _sending(self) -> list[str]:
        """A recording cannot wait for the other cameras to confirm a jump of the clock."""
        return [camera.name for camera in self.cameras if self.live and camera.received and not camera.silence]

    def _rewind(self) -> None:
        if self.live:
            self._synchronize()
            self._on_rewind()
        else:  # a recording's map is kept, and ends here
            self.ended = True

    def _on_shot(self, shot: Shot) -> None:
        if self.ended:
            return
        dropped = self.synchronizer.dropped[shot.camera]
        instants = self.synchronizer.add(shot.camera, shot.stamp, shot)
        was_late = self.synchronizer.dropped[shot.camera] > dropped
        self._late[shot.camera] = self._late.get(shot.camera, 0) + 1 if was_late else 0
        if instants:
            self._on_instants(instants)
