"""One camera's topics, and what is known of it from them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from fisheye3r_ros.config import Config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.calibration import lens_from_camera_info
from fisheye3r_ros.formats.images import decode_image
from fisheye3r_ros.formats.messages import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, frame_stamp
from fisheye3r_ros.formats.shots import Shot
from fisheye3r_ros.formats.topics import info_topic, is_rectified
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.mapping.synchronizer import REWIND
from fisheye3r_ros.nodes.subscription import MatchedSubscription

IMAGE_TYPES = {IMAGE: Image, COMPRESSED_IMAGE: CompressedImage}
PATIENCE = 3.0  # seconds before silence is a problem, and before a bad frame no longer is one
LEAP = 10 * 10**9  # a stamp further ahead than this may be a glitch


class Camera:
    def __init__(self, node: Node, name: str, topic: str, config: Config, on_shot: Callable[[Shot], None]) -> None:
        try:
            validate_topic_name(topic)
        except InvalidTopicNameException as error:
            raise Fisheye3RError(f"'{topic}' is not a topic. {str(error).splitlines()[0].rstrip(':')}.") from None
        topic = node.resolve_topic_name(topic)
        self.name = name
        self.frame_id: str | None = None  # None until the first image
        self.lens: Lens | None = None
        self.received = 0
        self.unreadable = 0
        self.heard = math.inf  # when the last image came, or else when we began to listen
        self.calibration_problem = ""
        self._bad_frame = ("", 0.0)  # the latest one's cause and time
        self._stamp: int | None = None
        self._suspect: Shot | None = None
        self._clock, self._use_arrival_time, self._on_shot = node.get_clock(), config.input.use_arrival_time, on_shot
        # CameraInfo is subscribed first, so that it is also taken first when it comes with an image.
        self._info = MatchedSubscription(node, [info_topic(topic)], {CAMERA_INFO: CameraInfo}, self._on_info)
        self.images = MatchedSubscription(
            node, [topic, f"{topic}/compressed"], IMAGE_TYPES, self._on_image, config.node.best_effort
        )

    def refresh(self) -> None:
        self.heard = min(self.heard, time.monotonic())
        self._info.refresh()
        self.images.refresh()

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

    def _on_info(self, info: CameraInfo) -> None:
        try:
            lens = lens_from_camera_info(info, is_rectified(self.images.topic))
        except Fisheye3RError as error:
            lens, cause = None, str(error)
        else:
            cause = "" if lens else "K is all zeros."
        self.lens = lens or self.lens
        self.calibration_problem = cause and f"{self._info.topic} is not used: {cause}"

    def _on_image(self, message: Any) -> None:
        self.received += 1
        self.heard = time.monotonic()
        try:
            stamp = frame_stamp(message, self._clock.now().nanoseconds, self._use_arrival_time)
        except Fisheye3RError as error:
            self._refuse(error)
            return
        self.frame_id = message.header.frame_id
        self._admit(Shot(self.name, stamp, partial(self._decode, message)))

    def _admit(self, shot: Shot) -> None:
        """A jump of the clock resets the map, so a jump counts only once the next frame bears it out."""
        suspect, self._suspect = self._suspect, None
        if suspect and self._stamp is not None:
            if abs(shot.stamp - suspect.stamp) < abs(shot.stamp - self._stamp):
                self._pass_on(suspect)
            else:
                self._refuse(
                    Fisheye3RError(f"Its stamp is {(suspect.stamp - self._stamp) / 1e9:+.0f} s off the others.")
                )
        if self._stamp is None or -REWIND <= shot.stamp - self._stamp <= LEAP:
            self._pass_on(shot)
        else:
            self._suspect = shot

    def _pass_on(self, shot: Shot) -> None:
        self._stamp = shot.stamp
        self._on_shot(shot)

    def _decode(self, message: Any) -> np.ndarray:
        """Runs on the tracking thread, and only for frames that are not dropped."""
        try:
            return decode_image(message)
        except Fisheye3RError as error:
            self._refuse(error)
            raise

    def _refuse(self, error: Fisheye3RError) -> None:
        self.unreadable += 1
        self._bad_frame = (f"A frame of {self.images.topic} was left out: {error}", time.monotonic())
