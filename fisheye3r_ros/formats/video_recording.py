"""Video files, one for each camera, that begin at the same moment."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av

from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.camera_settings import read_camera_settings
from fisheye3r_ros.formats.images import check_size
from fisheye3r_ros.formats.shots import Recording, Shot, Span, Stream, Stretch
from fisheye3r_ros.formats.topics import choose_files
from fisheye3r_ros.formats.video import LIMITS, pixels_of

# A playlist under a video's name must not lead to other files, or to the network.
_FORMATS = {"format_whitelist": "mov,matroska,avi,mpegts,h264,hevc", "protocol_whitelist": "file"}
# Before version 19, PyAV has to be told not to fail on tags that are not UTF-8.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


class _Clip(NamedTuple):
    file: Path
    stream: Stream
    length: int | None  # nanoseconds, if the file says


def video_recording(files: list[Path], config: InputConfig, stretch: Stretch) -> Recording:
    chosen, unused = choose_files({file: file.stem for file in files}, config.image_topics)
    cameras = {camera: str(file) for camera, file in chosen.items()}
    settings = read_camera_settings(config, cameras, unused)
    clips, delays = {camera: _clip(file) for camera, file in chosen.items()}, settings.delays
    ends = {camera: delays[camera] + (clip.length or 2**61) for camera, clip in clips.items()}
    span = stretch.span(min(delays.values()), max(ends.values()))

    def shots(wanted: Span) -> Iterator[Shot]:
        streams = (_shots(camera, clip, delays[camera], wanted, recording.warn) for camera, clip in clips.items())
        return heapq.merge(*streams, key=lambda shot: shot.stamp)

    count = round(sum(clip.stream.frames * span.share(delays[c], ends[c]) for c, clip in clips.items()))
    recording = Recording(
        cameras, max(count, 1), shots, streams={c: clip.stream for c, clip in clips.items()}, span=span
    )
    return settings.applied(recording)


def _open(file: Path) -> Any:
    try:
        container = av.open(str(file.absolute()), options={**_FORMATS, **LIMITS}, **_ANY_TAGS)
    except av.FFmpegError as error:
        cut = " A recording that was cut off lacks its index, which untrunc can rebuild."
        hint = cut if isinstance(error, av.InvalidDataError) and file.suffix.lower() in (".mp4", ".mov") else ""
        raise Fisheye3RError(f"Cannot read {file} as a video: {error.strerror}.{hint}") from None
    if not container.streams.video or container.streams.video[0].codec_context is None:
        container.close()
        raise Fisheye3RError(f"{file} holds no video that can be decoded.")
    return container


def _clip(file: Path) -> _Clip:
    with _open(file) as container:
        video = container.streams.video[0]
        check_size(video.codec_context.width, video.codec_context.height, str(file))
        seconds = video.duration * video.time_base if video.duration else (container.duration or 0) / av.time_base
        frames = video.frames or round(seconds * _rate(video)) or sum(p.size > 0 for p in container.demux(video))
        if not frames:
            raise Fisheye3RError(f"{file} holds no frames.")
        return _Clip(file, Stream(video.codec_context.name, frames), round(seconds * 10**9) or None)


def _rate(video: Any) -> Fraction:
    return video.guessed_rate or Fraction(25)


def _shots(camera: str, clip: _Clip, delay: int, span: Span, warn: Callable[[str], None]) -> Iterator[Shot]:
    with _open(clip.file) as container:
        video, time = container.streams.video[0], 0
        codec = video.codec_context
        codec.thread_type = "AUTO"
        tick, origin = video.time_base * 10**9, video.start_time or 0
        # A bare stream has no times, and AVI has none for frames that are stored out of order.
        timed = video.start_time is not None and not (container.format.name == "avi" and codec.has_b_frames)
        width = round(codec.width * (video.sample_aspect_ratio or 1))  # pixels need not be square
        try:
            if timed and span.first > delay:
                container.seek(origin + int((span.first - delay) / tick), stream=video)
            for index, frame in enumerate(chain.from_iterable(map(_decoded, container.demux(video)))):
                time = round(
                    index * 10**9 / _rate(video) if frame.pts is None or not timed else (frame.pts - origin) * tick
                )
                if delay + time >= span.end:
                    return
                if time >= 0 and span.holds(delay + time) and not frame.is_corrupt:
                    yield Shot(camera, delay + time, partial(pixels_of, frame, width))
        except av.FFmpegError as error:
            warn(f"Reading {clip.file} stopped at {time / 1e9:.1f} s: {error.strerror}.")
            return
        ended_early = clip.length and time < clip.length * (1 - 2 / clip.stream.frames) - 10**9
        if clip.length and ended_early and span.first < delay + clip.length:
            warn(f"Reading {clip.file} stopped at {time / 1e9:.1f} s of {clip.length / 1e9:.1f} s.")


def _decoded(packet: Any) -> list[Any]:
    try:
        return packet.decode()
    except av.InvalidDataError:  # the next keyframe mends it
        return []
