"""Arrays that have left memory."""

from __future__ import annotations

import io
import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping

import numpy as np

Key = tuple[int, str]  # a keyframe, and what is kept of it


class Shelf:
    """Records in a file that has no name, so that nothing is left behind however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[Key, tuple[int, int]] = {}  # length and offset

    def __contains__(self, key: Key) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[Key]:
        return iter(self._places)

    def __getitem__(self, key: Key) -> Mapping[str, np.ndarray]:
        return unpacked(self.read(key))

    def __setitem__(self, key: Key, arrays: Mapping[str, np.ndarray]) -> None:
        self.write(key, packed(arrays))

    def read(self, key: Key) -> bytes:
        return os.pread(self._file.fileno(), *self._places[key])

    def write(self, key: Key, record: bytes) -> None:
        offset, rest = self._file.tell(), memoryview(record)
        while rest:  # a disk that fills up takes a part first, and only then fails
            rest = rest[self._file.write(rest) :]
        self._places[key] = len(record), offset


def packed(arrays: Mapping[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def unpacked(record: bytes) -> Mapping[str, np.ndarray]:
    return np.load(io.BytesIO(record), allow_pickle=False)
