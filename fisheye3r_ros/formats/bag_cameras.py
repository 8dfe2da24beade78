"""What a bag's first messages say of each camera."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from statistics import median_low
from typing import Any

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.bag import Bag
from fisheye3r_ros.formats.calibration import UNKNOWN, lens_from_camera_info
from fisheye3r_ros.formats.decoder import Decoder, video_codec
from fisheye3r_ros.formats.images import is_depth
from fisheye3r_ros.formats.messages import (
    CAMERA_INFO,
    COMPRESSED_IMAGE,
    IMAGE,
    VIDEO_TYPES,
    StampError,
    encoding_of,
    frame_id_of,
    frame_stamp,
    stamp_of,
)
from fisheye3r_ros.formats.topics import info_topic, is_rectified
from fisheye3r_ros.geometry.lens import Lens

_TRIES = 20  # drivers may start with a few empty or unstamped messages
_VIDEO_TRIES = 600  # a recording may start long before a keyframe
_SAMPLES = 5
_CLOCKS_APART = 10 * 10**9  # more than any transport delays a first image


@dataclass(frozen=True)
class BagCamera:
    topic: str
    frame_id: str
    encoding: str
    video: bool
    offset: int  # nanoseconds that the user adds to its stamps
    first: int  # stamp, with the offset
    delay: int  # from that stamp to the time of recording


def camera_topics(bag: Bag) -> list[str]:
    images = bag.topics_of(IMAGE, COMPRESSED_IMAGE, *VIDEO_TYPES)
    if usable := [topic for topic in images for _, first in bag.opening(topic, 1) if not is_depth(first)]:
        return usable
    listed = ", ".join(f"{name} ({t.count} {t.type.split('/')[-1]})" for name, t in islice(bag.topics.items(), 12))
    found = f"Its topics: {listed or 'none'}{', and more' * (len(bag.topics) > 12)}."
    raise Fisheye3RError(" ".join([f"{bag.path} holds no camera images.", *bag.warnings[:1], found]))


def read_camera(bag: Bag, topic: str, offset: int, use_arrival_time: bool) -> BagCamera:
    """Refuses a camera that has no usable image before any work is done."""
    try:
        message = _first_sound(bag, topic, use_arrival_time)
        dated = ((at, at if use_arrival_time else stamp_of(image)) for at, image in bag.opening(topic, _VIDEO_TRIES))
        times = list(islice((pair for pair in dated if pair[1] > 0 or use_arrival_time), _SAMPLES))
        if len(times) == _SAMPLES and len({stamp for _, stamp in times}) == 1 and not use_arrival_time:
            raise StampError("The stamps do not advance. Set use_arrival_time to date images by their arrival.")
    except Fisheye3RError as error:
        raise type(error)(f"{topic}: {error}") from None
    usual = median_low(recorded - stamp for recorded, stamp in times)
    recorded, stamp = next(pair for pair in times if abs(pair[0] - pair[1] - usual) < _CLOCKS_APART)
    known = frame_id_of(message), encoding_of(message), video_codec(message) is not None
    return BagCamera(topic, *known, offset, stamp + offset, recorded - stamp - offset)


def _first_sound(bag: Bag, topic: str, use_arrival_time: bool) -> Any:
    decoder, failures, message = Decoder(), 0, None
    cause = Fisheye3RError("It holds no keyframe that can be decoded.")
    for recorded, message in bag.opening(topic, _VIDEO_TRIES):
        try:
            for _, decode in decoder.add(message, frame_stamp(message, recorded, use_arrival_time)):
                decode()
                return message
        except Fisheye3RError as error:
            cause, failures = error, failures + 1
            if failures == _TRIES:
                break
    if decoder.flush():
        return message
    raise cause


def check_clocks(bag: Bag, cameras: dict[str, BagCamera]) -> None:
    """Cameras that share a clock are recorded about equally long after their stamps."""
    delays = {name: camera.delay for name, camera in cameras.items()}
    if max(delays.values()) - min(delays.values()) <= _CLOCKS_APART:
        return
    # A simulation's clock drifts from the recorder's, so a camera that comes late is compared with the others then.
    latest = max(camera.first + camera.delay for camera in cameras.values())
    for name, camera in cameras.items():
        if camera.first + camera.delay < latest - _CLOCKS_APART:
            del delays[name]
            for _, recorded, message in islice(bag.messages([camera.topic], latest), 1):
                delays[name] = recorded - stamp_of(message) - camera.offset
    ahead, behind = min(delays, key=delays.__getitem__), max(delays, key=delays.__getitem__)
    if (apart := delays[behind] - delays[ahead]) > _CLOCKS_APART:
        raise StampError(
            f"The clock of {behind} is {apart / 1e9:.1f} s behind that of {ahead}. "
            "Set time_offsets or use_arrival_time, or leave one of them out with --cameras."
        )


def read_lens(bag: Bag, image_topic: str, model: str) -> Lens | None:
    """The lens in the sibling CameraInfo. `model` overrules the name that it gives."""
    topic = info_topic(image_topic)
    if topic not in bag.topics_of(CAMERA_INFO) or model == UNKNOWN:
        return None
    try:
        for _, info in bag.opening(topic, _TRIES):
            if lens := lens_from_camera_info(info, is_rectified(image_topic), model):
                return lens
        cause = "K is all zeros."
    except Fisheye3RError as error:
        cause = str(error)
    bag.note(f"{topic} is not used, and the lens is estimated instead: {cause}")
    return None
