"""A bag's SQLite file, of any version, whole or cut off."""

from __future__ import annotations

import os
import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fisheye3r_ros.formats.bag_scans import Found, Scan


class SqliteScan(Scan):
    def __init__(self, file: Path) -> None:
        super().__init__()
        # A killed recorder may leave its newest messages in a log, which an immutable database would ignore.
        log = file.with_name(f"{file.name}-wal")
        logged = log.is_file() and log.stat().st_size and os.access(file.parent, os.W_OK)
        uri = f"{file.resolve().as_uri()}?{'mode=ro' if logged else 'immutable=1'}"
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)

    def walk(self) -> Iterator[Found]:
        query = self._database.execute
        query("PRAGMA writable_schema = ON")  # makes SQLite read a file that is shorter than its header says
        self.channels = {key: (topic, kind) for key, topic, kind in query("SELECT id, name, type FROM topics")}
        newest: deque[Found] = deque()
        try:
            for row in query("SELECT topic_id, timestamp, id FROM messages NOT INDEXED"):
                newest.append(Found(*row))
                if len(newest) > 1000:
                    yield newest.popleft()
        except sqlite3.DatabaseError:
            cut = True
        else:
            cut = False
        # The last rows may be there without their data.
        while newest and not self._has_data(newest[-1]):
            cut = bool(newest.pop())
        yield from newest
        if cut:
            raise EOFError("the file is cut off or damaged")

    def _has_data(self, found: Found) -> bool:
        with suppress(sqlite3.DatabaseError, TypeError):
            return self.fetch(*found[2:]) is not None
        return False

    def fetch(self, block: int, start: int, end: int) -> bytes:
        return self._database.execute("SELECT data FROM messages WHERE id = ?", [block]).fetchone()[0]

    def close(self) -> None:
        self._database.close()
