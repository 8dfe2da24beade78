"""Video frames through FFmpeg."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import av
import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.h264 import FrameCounter
from fisheye3r_ros.formats.images import MAX_PIXELS

LIMITS = {"max_pixels": str(MAX_PIXELS)}
_PATIENCE = 300  # packets without a keyframe


def pixels_of(frame: av.VideoFrame, width: int | None = None) -> np.ndarray:
    """RGB, turned as a player would show it."""
    pixels = frame.to_ndarray(width=width, format="rgb24")
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


class PacketDecoder:
    """Gives nothing from its start, or from a lost or damaged packet, until a keyframe: it would be smears."""

    def __init__(self, codec: str) -> None:
        self.codec = codec
        self._context: Any = av.CodecContext.create(codec, "r")
        self._context.options = {**LIMITS, "err_detect": "explode"}
        self._counter = FrameCounter()
        self._sound, self._waited = False, 0

    def add(self, data: bytes | None, stamp: int) -> list[tuple[int, Callable[[], np.ndarray]]]:
        """`data` is one frame in Annex B form, or None at the end."""
        if data == b"":  # FFmpeg would take it for the end
            return []
        frames = self._frames(data, stamp)
        if frames is None:
            frames, was_sound, self._sound = [], self._sound, False
            if was_sound and data:
                raise Fisheye3RError(
                    f"An {self.codec} packet is lost or damaged, and so is all up to the next keyframe."
                )
        pictures: list[tuple[int, Callable[[], np.ndarray]]] = []
        for frame in frames:
            self._sound = (self._sound or frame.key_frame) and not frame.is_corrupt
            if self._sound and frame.pts is not None:
                pictures.append((frame.pts, partial(pixels_of, frame)))
        self._waited = 0 if pictures else self._waited + 1
        if self._waited > _PATIENCE and data:
            raise Fisheye3RError(
                f"Over {_PATIENCE} {self.codec} packets in a row held no keyframe that can be decoded."
            )
        return pictures

    def _frames(self, data: bytes | None, stamp: int) -> list[Any] | None:
        """None if the stream breaks here."""
        if data and self.codec == "h264" and self._counter.follows_a_loss(data) and self._sound:
            self._context.flush_buffers()
            return None
        packet = av.Packet(data or b"")
        packet.pts = stamp
        try:
            return self._context.decode(packet if data else None)
        except av.FFmpegError:
            return None
