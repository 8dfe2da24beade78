"""Readers that walk a bag's file from its start, and so need none of the index that a power loss leaves out.

The layouts are those of mcap.dev/spec and wiki.ros.org/Bags/Format/2.0.
"""

from __future__ import annotations

import bz2
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from struct import unpack_from
from typing import Any, BinaryIO, NamedTuple

import lz4.frame  # type: ignore[import-untyped]

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["Found", "McapScan", "Ros1Scan", "Scan", "zstd"]

_UNPACKERS: dict[bytes, Any] = {
    b"zstd": zstd.ZstdDecompressor,
    b"lz4": lz4.frame.LZ4FrameDecompressor,
    b"bz2": bz2.BZ2Decompressor,
}
_CUT = "the file is cut off"


class Found(NamedTuple):
    """Where a message lies."""

    channel: int
    recorded: int
    block: int  # its row, or the place of its record or chunk in the file
    start: int = 0  # in the block's content
    end: int = 0


class Scan(ABC):
    ros1 = False

    def __init__(self) -> None:
        self.channels: dict[int, tuple[str, str]] = {}  # topic and type
        self.definitions: dict[str, str] = {}  # by type

    @abstractmethod
    def walk(self) -> Iterator[Found]:
        """Every message, in the file's order. Raises where the file stops making sense."""

    @abstractmethod
    def fetch(self, block: int, start: int, end: int) -> bytes: ...

    @abstractmethod
    def close(self) -> None: ...


class _RecordScan(Scan):
    """A file of records, some of which are chunks that hold more records."""

    magic: bytes

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file, self._size = file.open("rb"), file.stat().st_size
        self._content = lru_cache(maxsize=4)(self._read_content)

    @abstractmethod
    def _record(self, stream: BinaryIO, size: int) -> tuple[Any, bytes, bool]:
        """The next record's header, as much of its body as there is, and whether that is all of it."""

    @abstractmethod
    def _chunk(self, header: Any, body: bytes) -> bytes | None:
        """The records in a chunk, or None if this is no chunk."""

    @abstractmethod
    def _note(self, header: Any, body: bytes) -> tuple[int, int, int] | None:
        """Take in a record. For a message: its channel, its time of recording and where in `body` it begins."""

    @abstractmethod
    def _is_last(self, header: Any) -> bool: ...

    def walk(self) -> Iterator[Found]:
        if self._file.read(len(self.magic)) != self.magic:
            raise ValueError("it does not begin like a bag" if self._size else "it is empty")
        while True:
            block = self._file.tell()
            header, body, whole = self._record(self._file, self._size)
            if (chunk := self._chunk(header, body)) is not None:
                yield from self._walk_chunk(block, chunk)
            elif whole and (message := self._note(header, body)):
                yield Found(message[0], message[1], block, message[2], len(body))
            if not whole:
                raise EOFError(_CUT)
            if self._is_last(header):
                return

    def _walk_chunk(self, block: int, chunk: bytes) -> Iterator[Found]:
        stream = BytesIO(chunk)
        while stream.tell() < len(chunk):
            header, body, whole = self._record(stream, len(chunk))
            if not whole:
                raise EOFError(_CUT)
            if message := self._note(header, body):
                yield Found(message[0], message[1], block, stream.tell() - len(body) + message[2], stream.tell())

    def fetch(self, block: int, start: int, end: int) -> bytes:
        return self._content(block)[start:end]

    def _read_content(self, block: int) -> bytes:
        self._file.seek(block)
        header, body, _ = self._record(self._file, self._size)
        return self._chunk(header, body) or body

    def close(self) -> None:
        self._file.close()


class McapScan(_RecordScan):
    magic = b"\x89MCAP0\r\n"
    _HEADER, _FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = range(1, 7)

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self._schemas: dict[int, str] = {}

    def _record(self, stream: BinaryIO, size: int) -> tuple[Any, bytes, bool]:
        head = stream.read(9)
        if len(head) < 9 or not head[0]:  # after a power loss, a file may end in zeros
            raise EOFError(_CUT)
        return head[0], *_body(stream, int.from_bytes(head[1:], "little"), size)

    def _chunk(self, header: Any, body: bytes) -> bytes | None:
        if header != self._CHUNK:
            return None
        compression = _sized(body, 28)
        return _unpacked(compression, body[40 + len(compression) :])

    def _note(self, header: Any, body: bytes) -> tuple[int, int, int] | None:
        if header == self._MESSAGE:
            channel, _, recorded = unpack_from("<HIQ", body)
            return channel, recorded, 22
        if header == self._HEADER:
            self.ros1 = _sized(body, 0) == b"ros1"
        elif header == self._SCHEMA:
            self._schemas[unpack_from("<H", body)[0]] = _sized(body, 2).decode()
        elif header == self._CHANNEL:
            channel, schema = unpack_from("<HH", body)
            self.channels[channel] = _sized(body, 4).decode(), self._schemas.get(schema, "")
        return None

    def _is_last(self, header: Any) -> bool:
        return header == self._FOOTER


class Ros1Scan(_RecordScan):
    magic = b"#ROSBAG V2.0\n"
    ros1 = True
    _MESSAGE, _CHUNK, _CHUNK_INFO, _CONNECTION = b"\x02", b"\x05", b"\x06", b"\x07"

    def _record(self, stream: BinaryIO, size: int) -> tuple[Any, bytes, bool]:
        head, whole = _body(stream, int.from_bytes(stream.read(4), "little"), size)
        if not whole or b"op" not in (header := _fields(head)) or len(length := stream.read(4)) < 4:
            raise EOFError(_CUT)
        if header[b"op"] == self._CHUNK and not any(length):  # its length is filled in only when it is closed
            return header, stream.read(), False
        return header, *_body(stream, int.from_bytes(length, "little"), size)

    def _chunk(self, header: Any, body: bytes) -> bytes | None:
        return _unpacked(header[b"compression"], body) if header[b"op"] == self._CHUNK else None

    def _note(self, header: Any, body: bytes) -> tuple[int, int, int] | None:
        channel = int.from_bytes(header.get(b"conn", b""), "little")
        if header[b"op"] == self._MESSAGE:
            seconds, nanoseconds = unpack_from("<II", header[b"time"])
            return channel, seconds * 10**9 + nanoseconds, 0
        if header[b"op"] == self._CONNECTION:
            kind, definition = (_fields(body)[key].decode(errors="replace") for key in (b"type", b"message_definition"))
            self.channels[channel], self.definitions[kind] = (header[b"topic"].decode(), kind), definition
        return None

    def _is_last(self, header: Any) -> bool:
        return header[b"op"] == self._CHUNK_INFO  # the index, which follows all messages


def _body(stream: BinaryIO, length: int, size: int) -> tuple[bytes, bool]:
    left = size - stream.tell()
    return stream.read(min(length, left, 2**31)), length <= left


def _sized(data: bytes, at: int) -> bytes:
    return data[at + 4 : at + 4 + int.from_bytes(data[at : at + 4], "little")]


def _fields(data: bytes) -> dict[bytes, bytes]:
    fields, at = {}, 0
    while field := _sized(data, at):
        name, _, fields[name] = field.partition(b"=")
        at += 4 + len(field)
    return fields


def _unpacked(compression: bytes, data: bytes) -> bytes:
    """As much as can be unpacked."""
    if compression in (b"", b"none"):
        return data
    if compression not in _UNPACKERS:
        raise ValueError(f"the compression '{compression.decode(errors='replace')}' is unknown")
    with suppress(OSError, RuntimeError, zstd.ZstdError):
        return _UNPACKERS[compression]().decompress(data)
    raise ValueError("a chunk is damaged")
