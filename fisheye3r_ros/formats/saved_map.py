"""A whole map as one file: a zip of the mapper's records, under a header that names the format and its version."""

from __future__ import annotations

import errno
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo

from fisheye3r_ros.errors import Fisheye3RError

SAVED_MAP = "map.f3r"
VERSION = 1
_HEADER, _FORMAT, _RECORDS = "header.json", "fisheye3r map", "map/"
# What zip, JSON and NumPy raise on bytes that are not what they should be.
_DAMAGE = BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, RuntimeError, OSError


@dataclass(frozen=True)
class SavedMap:
    read: Callable[[str], bytes]  # a record by its name
    notes: dict[str, Any]


def write_saved_map(path: Path, records: Iterable[tuple[str, bytes]], notes: Mapping[str, Any] | None = None) -> None:
    """Entries are undated, so that the same map is the same file, and not compressed, so that it is quick."""
    with ZipFile(path, "w") as archive:
        archive.writestr(ZipInfo(_HEADER), json.dumps({"format": _FORMAT, "version": VERSION, "notes": notes or {}}))
        for name, record in records:
            archive.writestr(ZipInfo(_RECORDS + name), record)


def saved_map_file(path: Path) -> Path:
    """`path` itself, or the saved map in that output folder."""
    return path / SAVED_MAP if path.is_dir() else path


@contextmanager
def open_saved_map(path: Path) -> Iterator[SavedMap]:
    """Records that cannot be read or make no sense, wherever in the block that shows, are reported as damage."""
    path = saved_map_file(path)
    if not path.is_file():
        raise Fisheye3RError(f"There is no saved map at {path}. Give an output folder, or the {SAVED_MAP} in it.")
    with path.open("rb") as file:
        ours = _HEADER.encode() in file.read(64)  # the first entry's name, which a file that is cut short still has
        try:
            with ZipFile(file) as archive:
                header = json.loads(archive.read(_HEADER))
                if not (ours := header["format"] == _FORMAT):
                    raise ValueError(header["format"])
                if header["version"] > VERSION:
                    raise Fisheye3RError(
                        f"{path} is a map of version {header['version']}, and this release reads up to {VERSION}. "
                        "Upgrade fisheye3r_ros."
                    )
                yield SavedMap(lambda name: archive.read(_RECORDS + name), dict(header["notes"]))
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.errno != errno.EINVAL:  # a damaged offset is a seek before 0
                raise
            if not ours:
                raise Fisheye3RError(f"{path} is not a saved map. Give the {SAVED_MAP} of an output folder.") from None
            raise Fisheye3RError(f"{path} is damaged ({error}). Copy it again, or map again.") from None
