"""ROS 1 and ROS 2 bags, read without ROS.

The storage files are read directly. metadata.yaml adds nothing that they lack, is often lost, and in several of its
versions makes `rosbags` raise or silently find no messages.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.bag_scans import zstd
from fisheye3r_ros.formats.bag_storage import Record, Storage, open_storage
from fisheye3r_ros.formats.files import bag_files
from fisheye3r_ros.formats.messages import TF_MESSAGE, VIDEO_TYPES

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no CDR message begins so
_REPAIRS = {
    ".bag": "rosbag reindex",
    ".active": "rosbag reindex",
    ".mcap": "mcap recover",
    ".db3": "sqlite3 FILE .recover",
}


@cache
def message_types() -> Typestore:
    """The messages that we read are the same in every distribution of ROS 2."""
    return _with_video(get_typestore(Stores.ROS2_JAZZY), {})


@cache
def _ros1_types(*definitions: tuple[str, str]) -> Typestore:
    """FFMPEGPacket has had several layouts in ROS 1, whose bags always say which."""
    types = get_typestore(Stores.ROS1_NOETIC)
    types.register({TF_MESSAGE: message_types().fielddefs[TF_MESSAGE]})
    return _with_video(types, dict(definitions))


def _with_video(types: Typestore, definitions: dict[str, str]) -> Typestore:
    for kind, definition in (VIDEO_TYPES | definitions).items():
        types.register({kind: get_types_from_msg(definition, kind)[kind]})
    return types


class Topic(NamedTuple):
    type: str
    count: int  # type: ignore[assignment]


class Bag:
    """A bag's folder, or one bare storage file. What cannot be read is left out and named in `warnings`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.topics: dict[str, Topic] = {}
        self.warnings: list[str] = []
        self._files: dict[Path, Storage] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Bag:
        for file in bag_files(self.path):
            try:
                self._files[file] = open_storage(file, self._stack)
            except Exception as error:  # a damaged file makes the parsers raise nearly anything
                self._warn(f"Cannot read {file}", file, error)
        if not self._files:
            self._stack.close()
            raise Fisheye3RError(self.warnings[0] if self.warnings else f"There is no bag at {self.path}.")
        self._ros1 = any(storage.ros1 for storage in self._files.values())
        definitions = {_modern(kind): text for s in self._files.values() for kind, text in s.definitions.items()}
        self._definitions = [(kind, text) for kind, text in definitions.items() if kind in VIDEO_TYPES]
        filled = [storage for storage in self._files.values() if storage.counts.total()]
        self.first = min((storage.first for storage in filled), default=0)  # time of recording
        self.last = max((storage.last for storage in filled), default=0)
        for file, storage in self._files.items():
            if storage.damage:
                self._stopped(file, storage.last, storage.damage)
            for topic, kind in storage.types.items():
                earlier = self.topics[topic].count if topic in self.topics else 0
                self.topics[topic] = Topic(_modern(kind), earlier + storage.counts[topic])
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def topics_of(self, *types: str) -> list[str]:
        """Those that hold messages."""
        return [name for name, topic in self.topics.items() if topic.type in types and topic.count]

    def messages(self, topics: Collection[str], start: int = 0) -> Iterator[tuple[str, int, Any]]:
        """Topic, time of recording in nanoseconds, and message, in the order of recording from `start` on."""
        if self._ros1:
            return self._converted(topics, start, _ros1_types(*self._definitions).deserialize_ros1)
        return self._converted(topics, start, message_types().deserialize_cdr)

    def opening(self, topic: str, count: int) -> Iterator[tuple[int, Any]]:
        """A topic's first messages, each with its time of recording."""
        return (record[1:] for record in islice(self.messages([topic]), min(count, self.topics[topic].count)))

    def serialised(self, topics: Collection[str], start: int = 0) -> Iterator[Record]:
        """Like `messages`, with each message as the CDR bytes that ROS 2 sends."""
        if not self._ros1:
            return self._records(topics, start)
        return self._converted(topics, start, lambda data, kind: bytes(message_types().ros1_to_cdr(data, kind)))

    def note(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _converted(self, topics: Collection[str], start: int, convert: Callable[[bytes, str], Any]) -> Iterator[Any]:
        for topic, recorded, data in self._records(topics, start):
            try:
                yield topic, recorded, convert(data, self.topics[topic].type)
            except SerdeError:
                self.note(f"Some messages on {topic} are not a valid {self.topics[topic].type}, and were left out.")

    def _records(self, topics: Collection[str], start: int) -> Iterator[Record]:
        files = [self._file_records(file, topics, start) for file, own in self._files.items() if own.last >= start]
        return (record for record in heapq.merge(*files, key=lambda record: record[1]) if record[0])

    def _file_records(self, file: Path, topics: Collection[str], start: int) -> Iterator[Record]:
        storage = self._files[file]
        recorded = max(storage.first, start)
        yield "", recorded, b""  # keeps the file's place in the merge, so that it is not read before its time
        try:
            for topic, recorded, data in storage.records(topics, start):
                packed = not self._ros1 and data[:4] == _ZSTD_MAGIC
                yield topic, recorded, zstd.decompress(data) if packed else data
        except Exception as error:
            if not storage.damage:
                storage.damage = error
                self._stopped(file, recorded, error)

    def _stopped(self, file: Path, recorded: int, error: Exception) -> None:
        where = f"{recorded / 1e9:.3f} s, {(recorded - self.first) / 1e9:.1f} s into the recording"
        self._warn(f"Reading {file} stopped at {where}", file, error)

    def _warn(self, what: str, file: Path, error: Exception) -> None:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        repair = None if isinstance(error, OSError) else _REPAIRS.get(file.suffix.lower())
        self.note(f"{what}: {cause}." + (f" '{repair}' may save more of it." if repair else ""))


def _modern(kind: str) -> str:
    """A type as ROS 2 names it today."""
    kind = kind.replace("/", "/msg/") if kind.count("/") == 1 else kind
    return TF_MESSAGE if kind == "tf/msg/tfMessage" else kind
