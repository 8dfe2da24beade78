"""The cameras in a bag, with the lenses and the rig that it records."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.bag import Bag
from fisheye3r_ros.formats.calibration import lens_from_camera_info
from fisheye3r_ros.formats.images import decode_image, is_depth
from fisheye3r_ros.formats.messages import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, TF_MESSAGE, frame_stamp, stamp_of
from fisheye3r_ros.formats.shots import Recording, Shot
from fisheye3r_ros.formats.tf_tree import TransformTree, upright
from fisheye3r_ros.formats.topics import choose_cameras, info_topic, is_rectified, optical_frames
from fisheye3r_ros.geometry.lens import Lens

_TRIES = 20  # drivers may start with a few empty or unstamped messages
_CLOCKS_APART = 10.0  # seconds; more than any transport delays a first image


def bag_recording(bag: Bag, config: InputConfig) -> Recording:
    images = topics_of(bag, IMAGE, COMPRESSED_IMAGE)
    usable = [topic for topic in images for _, first in opening(bag, topic, 1) if not is_depth(first)]
    if not usable:
        listed = ", ".join(f"{name} ({t.count} {t.type.split('/')[-1]})" for name, t in islice(bag.topics.items(), 12))
        found = f"Its topics: {listed or 'none'}{', and more' * (len(bag.topics) > 12)}."
        raise Fisheye3RError(" ".join([f"{bag.path} holds no camera images.", *bag.warnings[:1], found]))
    cameras = choose_cameras(usable, config.image_topics)
    firsts = {name: _first_sound(bag, topic, config) for name, topic in cameras.items()}
    if not config.use_arrival_time:
        _check_clocks({name: recorded - stamp_of(image) for name, (recorded, image) in firsts.items()})
    lenses = {name: _lens(bag, topic, config) for name, topic in cameras.items()}
    frames = optical_frames({name: image.header.frame_id for name, (_, image) in firsts.items()})
    return Recording(
        cameras,
        count=sum(bag.topics[topic].count for topic in cameras.values()),
        shots=partial(_shots, bag, cameras, config),
        lenses={name: lens for name, lens in lenses.items() if lens},
        mounts=upright(*static_tree(bag).mounts(frames)),
        warnings=bag.warnings,
    )


def topics_of(bag: Bag, *types: str) -> list[str]:
    return [name for name, topic in bag.topics.items() if topic.type in types]


def opening(bag: Bag, topic: str, count: int) -> Iterator[tuple[int, Any]]:
    """A topic's first messages, each with its time of recording."""
    return (record[1:] for record in islice(bag.messages([topic]), min(count, bag.topics[topic].count)))


def _first_sound(bag: Bag, topic: str, config: InputConfig) -> tuple[int, Any]:
    """The first image that can be used, so that a camera with none is refused before any work is done."""
    for recorded, message in opening(bag, topic, _TRIES):
        try:
            frame_stamp(message, 0, config.use_arrival_time)
            decode_image(message)
            return recorded, message
        except Fisheye3RError as error:
            cause = str(error)
    raise Fisheye3RError(f"{topic}: {cause}")


def _check_clocks(delays: dict[str, int]) -> None:
    """`delays` run from each camera's stamp to the recorder's, and are alike if the cameras share a clock."""
    ahead, behind = min(delays, key=delays.__getitem__), max(delays, key=delays.__getitem__)
    if (apart := (delays[behind] - delays[ahead]) / 1e9) > _CLOCKS_APART:
        raise Fisheye3RError(
            f"The clock of {behind} is {apart:.1f} s behind that of {ahead}. "
            "Set use_arrival_time, or leave one of them out with --cameras."
        )


def _lens(bag: Bag, image_topic: str, config: InputConfig) -> Lens | None:
    topic = info_topic(image_topic)
    if topic not in topics_of(bag, CAMERA_INFO) or not bag.topics[topic].count:
        return None
    try:
        for _, info in opening(bag, topic, _TRIES):
            if lens := lens_from_camera_info(info, is_rectified(image_topic)):
                return lens
        cause = "K is all zeros."
    except Fisheye3RError as error:
        cause = str(error)
    if not config.calibration:
        bag.warnings.append(f"{topic} is not used, and the lens is estimated instead: {cause}")
    return None


def static_tree(bag: Bag) -> TransformTree:
    tree = TransformTree()
    for topic in topics_of(bag, TF_MESSAGE):
        if topic.split("/")[-1] == "tf_static":
            for _, message in opening(bag, topic, bag.topics[topic].count):
                tree.add(message, static=True)
    return tree


def _shots(bag: Bag, cameras: dict[str, str], config: InputConfig) -> Iterator[Shot]:
    names = {topic: name for name, topic in cameras.items()}
    unstamped = set()
    for topic, recorded, message in bag.messages(names):
        try:
            stamp = frame_stamp(message, recorded, config.use_arrival_time)
        except Fisheye3RError as error:
            if topic not in unstamped:
                unstamped.add(topic)
                bag.warnings.append(f"Some frames of {topic} were left out: {error}")
            continue
        yield Shot(names[topic], stamp, partial(decode_image, message))
