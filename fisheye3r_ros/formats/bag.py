"""ROS 1 and ROS 2 bags, read without ROS.

The storage files are read directly. metadata.yaml adds nothing that they lack, is often lost, and in several of its
versions makes `rosbags` raise or silently find no messages.
"""

from __future__ import annotations

import heapq
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import quote

from rosbags.rosbag1 import Reader as Ros1Reader
from rosbags.rosbag2.storage_mcap import McapReader
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import bag_files
from fisheye3r_ros.formats.messages import TF_MESSAGE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no CDR message begins so
_REPAIRS = {".bag": "rosbag reindex", ".mcap": "mcap recover", ".db3": "sqlite3 FILE .recover"}
_ROS2_TYPES = get_typestore(Stores.ROS2_JAZZY)  # the messages that we read are the same in every distribution


@cache
def _ros1_types() -> Typestore:
    types = get_typestore(Stores.ROS1_NOETIC)
    types.register({TF_MESSAGE: _ROS2_TYPES.fielddefs[TF_MESSAGE]})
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
        self._readers: dict[Path, Any] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Bag:
        for file in bag_files(self.path):
            try:
                self._readers[file] = self._open(file)
            except Exception as error:  # a damaged file makes the parsers raise nearly anything
                self._warn(f"Cannot read {file}", file, error)
        if not self._readers:
            self._stack.close()
            raise Fisheye3RError(self.warnings[0] if self.warnings else f"There is no bag at {self.path}.")
        self._ros1 = any(isinstance(reader, Ros1Reader) for reader in self._readers.values())
        for reader in self._readers.values():
            for connection in reader.connections:
                earlier = self.topics.get(connection.topic)
                kind = TF_MESSAGE if connection.msgtype == "tf/msg/tfMessage" else connection.msgtype
                self.topics[connection.topic] = Topic(kind, connection.msgcount + (earlier.count if earlier else 0))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Any]]:
        """Topic, time of recording in nanoseconds, and message, in the order of recording."""
        return self._converted(topics, _ros1_types().deserialize_ros1 if self._ros1 else _ROS2_TYPES.deserialize_cdr)

    def serialised(self, topics: Collection[str]) -> Iterator[tuple[str, int, bytes]]:
        """Like `messages`, with each message as the CDR bytes that ROS 2 sends."""
        if not self._ros1:
            return self._records(topics)
        return self._converted(topics, lambda data, kind: bytes(_ROS2_TYPES.ros1_to_cdr(data, kind)))

    def _converted(self, topics: Collection[str], convert: Callable[[bytes, str], Any]) -> Iterator[Any]:
        for topic, recorded, data in self._records(topics):
            try:
                yield topic, recorded, convert(data, self.topics[topic].type)
            except SerdeError:
                self._note(f"Some messages on {topic} are not a valid {self.topics[topic].type}, and were left out.")

    def _open(self, file: Path) -> Any:
        if file.suffix.lower() == ".zstd":
            unpacked = Path(self._stack.enter_context(TemporaryDirectory()), file.stem)
            with zstd.open(file) as source, unpacked.open("wb") as target:
                shutil.copyfileobj(source, target)
            file = unpacked
        reader: Any
        if file.suffix.lower() == ".db3":
            reader = Sqlite3Reader(Path(quote(str(file.resolve()))))  # it puts the path into a URI as it is
        else:
            reader = McapReader(file) if file.suffix.lower() == ".mcap" else Ros1Reader(file)
        reader.open()
        self._stack.callback(reader.close)
        return reader

    def _records(self, topics: Collection[str]) -> Iterator[tuple[str, int, bytes]]:
        return heapq.merge(*(self._file_records(file, topics) for file in self._readers), key=lambda record: record[1])

    def _file_records(self, file: Path, topics: Collection[str]) -> Iterator[tuple[str, int, bytes]]:
        reader, recorded = self._readers[file], 0
        connections = [c for c in reader.connections if c.topic in topics and c.msgcount]
        try:
            for connection, recorded, data in reader.messages(connections) if connections else ():
                packed = not self._ros1 and data[:4] == _ZSTD_MAGIC
                yield connection.topic, recorded, zstd.decompress(data) if packed else data
        except Exception as error:
            self._warn(
                f"Reading {file} stopped " + (f"at {recorded / 1e9:.3f} s" if recorded else "at once"), file, error
            )

    def _warn(self, what: str, file: Path, error: Exception) -> None:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        repair = _REPAIRS.get(file.suffix.lower())
        self._note(f"{what}: {cause}." + (f" If it is damaged, try '{repair}'." if repair else ""))

    def _note(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
