"""Puts a finished result into a folder that may hold an earlier result, and other people's files."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from fisheye3r_ros.errors import Fisheye3RError

REPORT = "report.json"
_ENTRIES = (REPORT, "cloud.ply", "preview.png", "trajectory", "depth", "segments")
_MANIFEST = ".fisheye3r"  # lists the files that we wrote, which are the only ones that we ever replace


def check_output(folder: Path, overwrite: bool) -> None:
    """Refuse now what `replacing` would refuse after the work is done."""
    ours = _earlier_files(folder)
    if ours and not overwrite:
        raise Fisheye3RError(
            f"{folder} holds an earlier map. Choose another folder, "
            "or replace it with --overwrite (overwrite:=true for the node)."
        )
    for name in _ENTRIES:
        if not any(file.parts[0] == name for file in ours):
            _refuse_foreign(folder / name)
    with _writing_to(folder):
        TemporaryFile(dir=next(place for place in (folder, *folder.absolute().parents) if place.exists())).close()


@contextmanager
def replacing(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A scratch folder to fill. Its files take the earlier result's place only once all of them are written."""
    check_output(folder, overwrite)
    with _writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".unfinished-", dir=folder) as name:
            yield Path(name)
            _move_in(Path(name), folder)


def _move_in(scratch: Path, folder: Path) -> None:
    old, new = _earlier_files(folder), _files(scratch)
    for file in new - old:
        _refuse_foreign(folder / file)
    # The report goes first and comes back last, so a folder that has one holds one whole result.
    _write_manifest(scratch, folder, old | new)
    (folder / REPORT).unlink(missing_ok=True)
    for file in old - new:
        (folder / file).unlink()
        for parent in file.parents[:-1]:
            with suppress(OSError):  # not empty
                (folder / parent).rmdir()
    for file in sorted(new, key=lambda file: file == Path(REPORT)):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (scratch / file).replace(folder / file)
    _write_manifest(scratch, folder, new)


def _files(folder: Path) -> set[Path]:
    """The files where a result has them, relative to `folder`. Links are not followed."""
    entries = [folder / name for name in _ENTRIES if not (folder / name).is_symlink()]
    below = [Path(place, name) for entry in entries for place, _, names in os.walk(entry) for name in names]
    return {path.relative_to(folder) for path in entries + below if path.is_file()}


def _earlier_files(folder: Path) -> set[Path]:
    try:
        listed = set(map(Path, json.loads((folder / _MANIFEST).read_bytes())["files"]))
    except (OSError, ValueError, KeyError, TypeError):
        return set()
    return listed & _files(folder)


def _write_manifest(scratch: Path, folder: Path, files: set[Path]) -> None:
    (scratch / _MANIFEST).write_text(json.dumps({"version": 1, "files": sorted(file.as_posix() for file in files)}))
    (scratch / _MANIFEST).replace(folder / _MANIFEST)


def _refuse_foreign(path: Path) -> None:
    if path.is_symlink() or path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise Fisheye3RError(f"{path} is in the way, and was not written by fisheye3r. Move it, or use another folder.")


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Fisheye3RError(f"Cannot write to {folder}: {error.strerror or error}.") from None
