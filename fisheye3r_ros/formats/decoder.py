"""One camera's messages as pictures, whether each stands alone or they are a video stream."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.images import BitDepth, decode_image
from fisheye3r_ros.formats.messages import encoding_of

if TYPE_CHECKING:
    from fisheye3r_ros.formats.video import PacketDecoder

Picture = tuple[int, Callable[[], np.ndarray]]  # its stamp, and a call that gives its RGB pixels


def video_codec(message: Any) -> str | None:
    """FFmpeg's name for the decoder that a message needs, or None for a still image."""
    name = encoding_of(message).lower().partition(";")[0]  # such as 'h264', 'hevc_nvenc' or 'libx264'
    if re.search("264|avc(?![a-z])", name):
        return "h264"
    if re.search("265|hevc", name):
        return "hevc"
    if hasattr(message, "timestamp") or not (hasattr(message, "format") or hasattr(message, "step")):
        raise Fisheye3RError(f"Cannot decode the video format '{encoding_of(message)}'. Supported: H.264 and H.265.")
    return None


class Decoder:
    """Give it every message, in order, and drop frames only afterwards: video frames build on one another."""

    def __init__(self) -> None:
        self._bits = BitDepth()
        self._video: PacketDecoder | None = None

    def add(self, message: Any, stamp: int) -> list[Picture]:
        """The pictures that are complete with this message. As much work as can wait is left to their calls."""
        if (codec := video_codec(message)) is None:
            return [(stamp, partial(decode_image, message, self._bits))]
        if self._video is None or self._video.codec != codec:
            from fisheye3r_ros.formats.video import PacketDecoder

            self._video = PacketDecoder(codec)
        return self._video.add(bytes(message.data), stamp)

    def flush(self) -> list[Picture]:
        """The pictures that are still held back when the stream ends."""
        video, self._video = self._video, None
        return video.add(None, 0) if video else []
