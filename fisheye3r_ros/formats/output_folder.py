"""Puts a finished result into a folder that may hold an earlier result, and other people's files."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import flush, locked
from fisheye3r_ros.formats.nav2 import NAV2
from fisheye3r_ros.formats.saved_map import SAVED_MAP

REPORT, CALIBRATION = "report.json", "map_calibration"
_ALWAYS = (REPORT, SAVED_MAP, CALIBRATION, "cloud.ply", "preview.png", "trajectory", "depth", "segments")
EXPORTS = {  # and where each goes
    "pcd": "cloud.pcd",
    "kitti": "trajectory",
    "colmap": "colmap",
    "nav2": NAV2,
    "mcap": "map_bag",
    "html": "map.html",
}
_MANIFEST = ".fisheye3r"  # lists the files that we wrote, which are the only ones that we ever replace
_SCRATCH = ".unfinished-"


def check_output(folder: Path, overwrite: bool, exports: Iterable[str] = ()) -> None:
    """Refuse now what `replacing` would refuse after the work is done."""
    ours = _earlier_files(folder)
    if ours and not overwrite:
        raise Fisheye3RError(
            f"{folder} holds an earlier map. Choose another folder, "
            "or replace it with --overwrite (overwrite:=true for the node)."
        )
    for name in (*_ALWAYS, *map(EXPORTS.__getitem__, exports)):
        if not any(file.parts[0] == name for file in ours):
            _refuse_foreign(folder / name)
    with writing_to(folder):
        TemporaryFile(dir=next(place for place in (folder, *folder.absolute().parents) if place.exists())).close()


def earlier_report(folder: Path) -> dict[str, Any]:
    """The report of the result in this folder. Empty if there is none."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / REPORT).read_bytes()))
    return {}


@contextmanager
def replacing(folder: Path, overwrite: bool, keep_earlier: bool = False) -> Iterator[Path]:
    """A scratch folder to fill. Its files take the earlier result's place only once all of them are written.

    With `keep_earlier`, that result moves to earlier/<n>/, where it stays for good.
    """
    check_output(folder, overwrite)
    with writing_to(folder), locked(folder):
        for abandoned in folder.glob(f"{_SCRATCH}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with TemporaryDirectory(prefix=_SCRATCH, dir=folder) as name:
            yield Path(name)
            _move_in(Path(name), folder, keep_earlier)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except BlockingIOError:
        raise Fisheye3RError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
    except OSError as error:
        raise Fisheye3RError(f"Cannot write to {folder}: {error.strerror or error}.") from None


def _move_in(scratch: Path, folder: Path, keep_earlier: bool) -> None:
    old, new = _earlier_files(folder), _files(scratch)
    for file in new - old:
        _refuse_foreign(folder / file)
        for parent in file.parents[:-1]:
            if (folder / parent).is_symlink():
                _refuse_foreign(folder / parent)

    # Whatever needs room on the disk comes before the first change to the earlier result.
    for file in new if old else ():
        flush(scratch / file)
    _make_room(folder, new)
    _write_manifest(scratch / _MANIFEST, new)
    _write_manifest(scratch / "both", old | new).replace(folder / _MANIFEST)
    if old and keep_earlier:
        archive = next(place for n in count(1) if not (place := folder / "earlier" / str(n)).exists())
        _make_room(archive, old)
        _write_manifest(archive / _MANIFEST, old)
        for file in sorted(old, key=lambda file: file != Path(REPORT)):
            (folder / file).replace(archive / file)

    # The report goes first and comes back last, so a folder that has one holds one whole result.
    (folder / REPORT).unlink(missing_ok=True)
    for file in old - new:
        (folder / file).unlink(missing_ok=True)
    for file in sorted(new, key=lambda file: file == Path(REPORT)):
        (scratch / file).replace(folder / file)
    (scratch / _MANIFEST).replace(folder / _MANIFEST)
    for parent in sorted({parent for file in old - new for parent in file.parents[:-1]}, reverse=True):
        with suppress(OSError):  # not empty
            (folder / parent).rmdir()


def _make_room(folder: Path, files: set[Path]) -> None:
    for parent in {file.parent for file in files}:
        (folder / parent).mkdir(parents=True, exist_ok=True)


def _files(folder: Path) -> set[Path]:
    """The files where a result has them, relative to `folder`. Links are not followed."""
    entries = [folder / name for name in {*_ALWAYS, *EXPORTS.values()} if not (folder / name).is_symlink()]
    below = [Path(place, name) for entry in entries for place, _, names in os.walk(entry) for name in names]
    return {path.relative_to(folder) for path in entries + below if path.is_file()}


def _earlier_files(folder: Path) -> set[Path]:
    try:
        listed = set(map(Path, json.loads((folder / _MANIFEST).read_bytes())["files"]))
    except (OSError, ValueError, KeyError, TypeError):
        return set()
    return listed & _files(folder)


def _write_manifest(path: Path, files: set[Path]) -> Path:
    path.write_text(json.dumps({"version": 1, "files": sorted(file.as_posix() for file in files)}))
    return path


def _refuse_foreign(path: Path) -> None:
    if path.is_symlink() or path.is_file() or (path.is_dir() and any(not entry.is_dir() for entry in path.rglob("*"))):
        raise Fisheye3RError(f"{path} is in the way, and was not written by fisheye3r. Move it, or use another folder.")
