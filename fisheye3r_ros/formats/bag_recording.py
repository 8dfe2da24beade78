"""The cameras in a bag, with the lenses, the rig and the odometry that it records."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.bag import Bag
from fisheye3r_ros.formats.bag_cameras import BagCamera, camera_topics, check_clocks, read_camera, read_lens
from fisheye3r_ros.formats.camera_settings import read_camera_settings
from fisheye3r_ros.formats.decoder import Decoder
from fisheye3r_ros.formats.messages import ODOMETRY, TF_MESSAGE, frame_stamp, stamp_of
from fisheye3r_ros.formats.odometry import Odometry
from fisheye3r_ros.formats.shots import Recording, Shot, Span, Stream, Stretch
from fisheye3r_ros.formats.tf_tree import TransformTree, upright
from fisheye3r_ros.formats.topics import camera_name, choose_cameras, optical_frames

_SECOND = 10**9
_KEYFRAME_PERIOD = 10 * _SECOND  # the longest that encoders use by default
_ODOMETRY_LAG = _SECOND // 2  # for how long a frame waits for the odometry that follows it


def bag_recording(bag: Bag, config: InputConfig, stretch: Stretch | None = None) -> Recording:
    usable = camera_topics(bag)
    topics = choose_cameras(usable, config.image_topics)
    settings = read_camera_settings(config, topics, [camera_name(topic) for topic in usable])
    cameras = {c: read_camera(bag, topic, settings.offsets[c], config.use_arrival_time) for c, topic in topics.items()}
    if not config.use_arrival_time:
        check_clocks(bag, cameras)
    unknown = [camera for camera in topics if camera not in settings.calibration.lenses]
    lenses = {camera: read_lens(bag, topics[camera], settings.models[camera]) for camera in unknown}
    frames = optical_frames({name: camera.frame_id for name, camera in cameras.items()})
    reader = _Reader(bag, cameras, frames, config)
    first, last = min(camera.first for camera in cameras.values()), reader.last_stamp()
    span = (stretch or Stretch()).span(first, last)
    streams = {name: Stream(camera.encoding, bag.topics[camera.topic].count) for name, camera in cameras.items()}
    recording = Recording(
        topics,
        count=max(round(sum(stream.frames for stream in streams.values()) * span.share(first, max(first, last))), 1),
        shots=lambda wanted: reader.shots(recording, wanted),
        lenses={name: lens for name, lens in lenses.items() if lens},
        mounts=upright(*static_tree(bag).mounts(frames)),
        warnings=bag.warnings,
        streams=streams,
        span=span,
    )
    return settings.applied(recording)


def static_tree(bag: Bag) -> TransformTree:
    tree = TransformTree()
    for message in _static_messages(bag):
        tree.add(message, static=True)
    return tree


def _static_messages(bag: Bag) -> Iterator[Any]:
    for topic in _tf_topics(bag, "tf_static"):
        yield from (message for _, message in bag.opening(topic, bag.topics[topic].count))


def _tf_topics(bag: Bag, name: str) -> list[str]:
    """A robot's namespace may have moved them."""
    return [topic for topic in bag.topics_of(TF_MESSAGE) if topic.split("/")[-1] == name]


def _odometry_topics(bag: Bag, wanted: str) -> list[str]:
    if wanted.lower() in ("", "none"):
        return [] if wanted else _tf_topics(bag, "tf")
    found = bag.topics_of(ODOMETRY)
    if chosen := [topic for topic in found if topic.strip("/") == wanted.strip("/")]:
        return chosen
    choices = ", ".join([*found, "none", "or nothing for the TF tree"])
    raise Fisheye3RError(f"{bag.path} has no Odometry on '{wanted}'. Set odometry to one of: {choices}.")


class _Reader:
    """Reads images and odometry in one pass."""

    def __init__(self, bag: Bag, cameras: dict[str, BagCamera], frames: dict[str, str], config: InputConfig) -> None:
        self._bag, self._cameras, self._frames, self._config = bag, cameras, frames, config
        self._names = {camera.topic: name for name, camera in cameras.items()}
        self._motion_topics = _odometry_topics(bag, config.odometry)

    def last_stamp(self) -> int:
        """The bag's end on the cameras' clock, which in a simulation may run faster than the recorder's."""
        last = self._bag.last - min(camera.delay for camera in self._cameras.values())
        return max(last, self._stamp_from(self._bag.last - _SECOND // 10) or last)

    def shots(self, recording: Recording, span: Span) -> Iterator[Shot]:
        odometry = Odometry(self._frames, recording.mounts)
        for message in _static_messages(self._bag) if self._motion_topics else ():
            for link in message.transforms:
                odometry.transforms.add(link, static=True)
        start = self._seek(span.first - _KEYFRAME_PERIOD * any(camera.video for camera in self._cameras.values()))
        for shot in self._with_odometry(self._sound(self._pictures(start, odometry), start), odometry):
            if shot.stamp >= span.end:
                break
            if shot.odometry is not None and odometry.route:
                recording.odometry = self._config.odometry or "TF from {} to {}".format(*odometry.route)
            yield shot
        if odometry.unlinked:
            self._bag.note(f"The odometry is not used: /tf_static does not join '{odometry.unlinked}' to a camera.")
        elif odometry.route and not recording.odometry:
            self._bag.note("The odometry is not used: its stamps never surround an image's. Try use_arrival_time.")

    def _stamp_from(self, recorded: int) -> int | None:
        """The stamp of the first image from this time of recording on."""
        for topic, at, message in self._bag.messages(self._names, max(recorded, 0)):
            if stamp := at if self._config.use_arrival_time else stamp_of(message):
                return stamp + self._cameras[self._names[topic]].offset
        return None

    def _seek(self, stamp: int) -> int:
        """A time of recording shortly before that of this stamp."""
        earliest = min(self._cameras.values(), key=lambda camera: camera.first)
        if stamp <= earliest.first:
            return 0
        low, high = self._bag.first, self._bag.last
        guess = min(max(stamp + earliest.delay - _SECOND, low), high)  # right at once unless the two clocks drift
        while high - low > _SECOND // 10:
            found = self._stamp_from(guess)
            if found is not None and stamp - 3 * _SECOND < found <= stamp:
                return guess
            low, high = (guess, high) if found is not None and found <= stamp else (low, guess)
            guess = (low + high) // 2
        return low

    def _pictures(self, start: int, odometry: Odometry) -> Iterator[tuple[int, Shot]]:
        """Each frame with its time of recording. The odometry is fed on the way."""
        decoders, arrival = {name: Decoder() for name in self._cameras}, self._config.use_arrival_time
        for topic, recorded, message in self._bag.messages([*self._names, *self._motion_topics], start):
            if name := self._names.get(topic):
                try:
                    stamp = frame_stamp(message, recorded, arrival) + self._cameras[name].offset
                    yield from ((recorded, Shot(name, *picture)) for picture in decoders[name].add(message, stamp))
                except Fisheye3RError as error:
                    self._bag.note(f"Some frames of {topic} were left out: {error}")
            elif self._bag.topics[topic].type == ODOMETRY:
                odometry.add_pose(message, recorded if arrival else None)
            else:
                for link in message.transforms:
                    odometry.transforms.add(link, static=False, stamp=recorded if arrival else None)
        for name, decoder in decoders.items():
            yield from ((stamp + self._cameras[name].delay, Shot(name, stamp, call)) for stamp, call in decoder.flush())

    def _sound(self, pictures: Iterable[tuple[int, Shot]], start: int) -> Iterator[tuple[int, Shot]]:
        """Without single frames whose stamps are wild, which would pass for a jump of the clock.

        A frame that is recorded unusually long after or before its stamp is held until the next one judges it.
        """
        usual = {name: (c.first + c.delay, c.first) for name, c in self._cameras.items() if not start}
        held: dict[str, tuple[int, Shot]] = {}

        def is_usual(recorded: int, shot: Shot) -> bool:
            then, stamp = usual.get(shot.camera, (recorded, shot.stamp))
            return abs(recorded - then - (shot.stamp - stamp)) <= _SECOND

        for recorded, shot in pictures:
            if suspect := held.pop(shot.camera, None):
                if is_usual(recorded, shot) and not usual[shot.camera][1] < suspect[1].stamp < shot.stamp:
                    self._bag.note(f"Some frames of {shot.camera} were left out: their stamps are far off the others.")
                else:
                    yield suspect
            elif not is_usual(recorded, shot):
                held[shot.camera] = recorded, shot
                continue
            usual[shot.camera] = recorded, shot.stamp
            yield recorded, shot
        yield from held.values()

    def _with_odometry(self, pictures: Iterable[tuple[int, Shot]], odometry: Odometry) -> Iterator[Shot]:
        if not self._motion_topics:
            yield from (shot for _, shot in pictures)
            return
        waiting: deque[tuple[int, Shot]] = deque()
        for now, newest in pictures:
            waiting.append((now, newest))
            while waiting and (now - waiting[0][0] > _ODOMETRY_LAG or not odometry.awaits(waiting[0][1].stamp)):
                shot = waiting.popleft()[1]
                yield replace(shot, odometry=odometry.at(shot.stamp))
        yield from (replace(shot, odometry=odometry.at(shot.stamp)) for _, shot in waiting)
