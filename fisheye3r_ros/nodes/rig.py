"""All cameras together: their frames as instants, and their calibration from wherever it comes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from rclpy.node import Node

from fisheye3r_ros.config import Config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.calibration_files import Calibration, read_calibration
from fisheye3r_ros.formats.shots import Shot
from fisheye3r_ros.formats.tf_tree import TransformTree, upright
from fisheye3r_ros.formats.topics import optical_frames
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.mapping.synchronizer import Synchronizer
from fisheye3r_ros.nodes.camera import PATIENCE, Camera


class Rig:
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
        file = config.input.calibration
        self.calibration = read_calibration(Path(file).expanduser(), topics) if file else Calibration({}, {})
        self.cameras = [Camera(node, name, topic, config, self._on_shot) for name, topic in topics.items()]
        self.synchronizer = Synchronizer[Shot](
            list(topics), config.mapping.sync_tolerance, give_up=PATIENCE if live else math.inf
        )
        self._map_frame, self._on_instants, self._on_rewind = config.node.map_frame, on_instants, on_rewind
        self._live = live
        self.ended = False

    @property
    def silent(self) -> bool:
        return all(time.monotonic() - camera.heard > PATIENCE for camera in self.cameras)

    def frames(self) -> dict[str, str]:
        """The optical frame of each camera that has sent an image."""
        heard = {c.name: self._named_frames.get(c.name, c.frame_id) for c in self.cameras if c.frame_id is not None}
        return optical_frames({name: "" if frame == self._map_frame else frame for name, frame in heard.items()})

    def calibrate(self, mapper: Mapper, tree: TransformTree) -> None:
        """A calibration file overrules CameraInfo and TF."""
        mounts = self.calibration.mounts or upright(*tree.mounts(self.frames()))
        for camera in self.cameras:
            lens = self.calibration.lenses.get(camera.name, camera.lens)
            mapper.calibrate(camera.name, lens=lens, mount=mounts.get(camera.name))

    def _on_shot(self, shot: Shot) -> None:
        if self.synchronizer.is_rewind(shot.camera, shot.stamp):
            if not self._live:  # a recording's map is kept, and ends here
                self.ended = True
                return
            self._on_rewind()
        if instants := self.synchronizer.add(shot.camera, shot.stamp, shot):
            self._on_instants(instants)
