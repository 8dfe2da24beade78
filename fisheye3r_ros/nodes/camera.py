"""One camera's topics, and what is known of it from them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from rclpy.node import Node

from fisheye3r_ros.config import Config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.calibration import UNKNOWN, lens_from_camera_info
from fisheye3r_ros.formats.camera_settings import CameraSettings
from fisheye3r_ros.formats.decoder import Decoder, Picture
from fisheye3r_ros.formats.messages import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, VIDEO_TYPES, frame_id_of, frame_stamp
from fisheye3r_ros.formats.shots import Shot
from fisheye3r_ros.formats.topics import TRANSPORTS, info_topic, is_rectified
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.nodes.subscription import MatchedSubscription, resolve_topic

PATIENCE = 3.0  # seconds before silence is a problem, and before a bad frame no longer is one


class Camera:
    def __init__(
        self,
        node: Node,
        name: str,
        topic: str,
        config: Config,
        settings: CameraSettings,
        on_shot: Callable[[Shot], int],
    ) -> None:
        """`on_shot` returns how many earlier frames have turned out to have stray stamps."""
        topic = resolve_topic(node, topic)
        self.name = name
        self.frame_id: str | None = None  # None until the first image
        self.lens: Lens | None = None
        self.received = 0
        self.unreadable = 0
        self.heard = math.inf  # when the last image came, or else when we began to listen
        self.calibration_problem = ""
        self._bad_frame = ("", 0.0)  # the latest one's cause and time
        self._settings, self._decoder, self._on_shot = settings, Decoder(), on_shot
        self._clock, self._use_arrival_time = node.get_clock(), config.input.use_arrival_time
        # CameraInfo is subscribed first, so that it is also taken first when it comes with an image.
        self._info = MatchedSubscription(node, [info_topic(topic)], [CAMERA_INFO], self._on_info)
        topics = [topic, *(f"{topic}/{transport}" for transport in TRANSPORTS)]
        types = [IMAGE, COMPRESSED_IMAGE, *VIDEO_TYPES]
        self.images = MatchedSubscription(node, topics, types, self.take, config.node.best_effort)

    def refresh(self) -> None:
        self.heard = min(self.heard, time.monotonic())
        self._info.refresh()
        self.images.refresh()

    def stop(self) -> None:
        self.heard, self._decoder = math.inf, Decoder()
        self._info.stop()
        self.images.stop()

    @property
    def silence(self) -> str:
        """Why no images come, if none do."""
        if time.monotonic() - self.heard < PATIENCE:
            return ""
        return self.images.problem or f"No images arrive on {self.images.topic}."

    @property
    def frame_problem(self) -> str:
        cause, when = self._bad_frame
        return cause if time.monotonic() - when < PATIENCE else ""

    def take(self, message: Any) -> None:
        self.received += 1
        self.heard = time.monotonic()
        try:
            frames = self._decoder.add(message, self._stamp(message))
        except Fisheye3RError as error:
            self._refuse(error)
            return
        self.frame_id = frame_id_of(message)
        self._pass_on(frames)

    def finish(self) -> None:
        """The stream has ended, so take what a video decoder still holds."""
        self._pass_on(self._decoder.flush())

    def _pass_on(self, frames: list[Picture]) -> None:
        for stamp, decode in frames:
            if strays := self._on_shot(Shot(self.name, stamp, partial(self._decode, decode))):
                self._refuse(Fisheye3RError("Its stamp is far from the others."), strays)

    def _stamp(self, message: Any) -> int:
        now = self._clock.now().nanoseconds
        if self._use_arrival_time and not now:
            raise Fisheye3RError("use_sim_time is set, but nothing has come on /clock.")
        return frame_stamp(message, now, self._use_arrival_time) + self._settings.offsets[self.name]

    def _on_info(self, info: Any) -> None:
        model = self._settings.models[self.name]
        try:
            lens = lens_from_camera_info(info, is_rectified(self.images.topic), model)
        except Fisheye3RError as error:
            lens, cause = None, str(error)
        else:
            cause = "" if lens or model == UNKNOWN else "K is all zeros."
        self.lens = lens or self.lens
        self.calibration_problem = cause and f"{self._info.topic} is not used: {cause}"

    def _decode(self, decode: Callable[[], np.ndarray]) -> np.ndarray:
        """Runs on the tracking thread, and only for frames that are not dropped."""
        try:
            return decode()
        except Fisheye3RError as error:
            self._refuse(error)
            raise

    def _refuse(self, error: Fisheye3RError, frames: int = 1) -> None:
        self.unreadable += frames
        self._bad_frame = (f"A frame of {self.images.topic} was left out: {error}", time.monotonic())
