"""One file of a bag, whole or damaged."""

from __future__ import annotations

import heapq
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np
from rosbags.rosbag1 import Reader as Ros1Reader
from rosbags.rosbag2.storage_mcap import McapReader

from fisheye3r_ros.formats.bag_scans import McapScan, Ros1Scan, Scan, zstd
from fisheye3r_ros.formats.bag_sqlite import SqliteScan

Record = tuple[str, int, bytes]  # topic, time of recording in nanoseconds, serialised message


class Storage(Protocol):
    ros1: bool
    types: dict[str, str]  # by topic
    definitions: dict[str, str]  # by type, at least in a .bag file
    counts: Counter[str]
    first: int  # time of recording
    last: int
    damage: Exception | None  # why there is no more

    def records(self, topics: Collection[str], start: int) -> Iterator[Record]:
        """In the order of their times, from `start` on."""


def open_storage(file: Path, stack: ExitStack) -> Storage:
    """Through the file's index where it has a sound one, and otherwise through one made by reading it once."""
    if file.suffix.lower() == ".zstd":
        file = _unpack(file, Path(stack.enter_context(TemporaryDirectory())))
    if file.suffix.lower() == ".db3":
        return _Scanned(stack.enter_context(closing(SqliteScan(file))))
    mcap = file.suffix.lower() == ".mcap"
    with suppress(Exception):  # a damaged file makes the parsers raise nearly anything; the scan names the cause
        reader: Any = McapReader(file) if mcap else Ros1Reader(file)
        reader.open()
        stack.callback(reader.close)
        if not mcap or any(chunk.channel_count for chunk in reader.chunks):
            return _Indexed(reader)
    return _Scanned(stack.enter_context(closing(McapScan(file) if mcap else Ros1Scan(file))))


def _unpack(file: Path, folder: Path) -> Path:
    with zstd.open(file) as source, (folder / file.stem).open("wb") as target, suppress(EOFError):  # if it is cut off
        while data := source.read1(2**20):
            target.write(data)
    return folder / file.stem


class _Indexed:
    def __init__(self, reader: Any) -> None:
        self._reader, self.ros1 = reader, isinstance(reader, Ros1Reader)
        self.types = {connection.topic: connection.msgtype for connection in reader.connections}
        self.definitions = {connection.msgtype: connection.msgdef.data for connection in reader.connections}
        self.counts: Counter[str] = Counter()
        for connection in reader.connections:
            self.counts[connection.topic] += connection.msgcount
        times = reader if self.ros1 else reader.metadata
        self.first, self.last = times.start_time, times.end_time - 1
        self.damage: Exception | None = None

    def records(self, topics: Collection[str], start: int) -> Iterator[Record]:
        if connections := [c for c in self._reader.connections if c.topic in topics and c.msgcount]:
            for connection, recorded, data in self._reader.messages(connections, start):
                yield connection.topic, recorded, data


class _Scanned:
    def __init__(self, scan: Scan) -> None:
        self.damage: Exception | None = None
        places: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        try:
            for found in scan.walk():
                places[scan.channels[found.channel][0]].fromlist(list(found[1:]))
        except Exception as error:
            if not any(places.values()):
                raise
            self.damage = error
        tables = {topic: np.frombuffer(own, np.int64).reshape(-1, 4) for topic, own in places.items() if own}
        # Rows are time, block, start and end.
        self._tables = {topic: table[np.argsort(table[:, 0], kind="stable")] for topic, table in tables.items()}
        self._scan, self.ros1, self.types = scan, scan.ros1, dict(scan.channels.values())
        self.definitions = scan.definitions
        self.counts = Counter({topic: len(table) for topic, table in tables.items()})
        self.first = min((int(table[0, 0]) for table in self._tables.values()), default=0)
        self.last = max((int(table[-1, 0]) for table in self._tables.values()), default=0)

    def records(self, topics: Collection[str], start: int) -> Iterator[Record]:
        for recorded, *place, topic in heapq.merge(*(self._rows(topic, start) for topic in topics)):
            yield topic, recorded, self._scan.fetch(*place)

    def _rows(self, topic: str, start: int) -> Iterator[tuple[Any, ...]]:
        table = self._tables.get(topic, np.empty((0, 4), np.int64))
        return ((*row.tolist(), topic) for row in table[np.searchsorted(table[:, 0], start) :])
