"""Finding the files that matter in folders as people keep them, and writing one whole or not at all."""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BAG_SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


def natural_key(path: Path) -> tuple[list[str | int], str]:
    """Puts 2.jpg before 10.jpg, and ignores case."""
    parts = re.split(r"([0-9]+)", path.stem.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def visible(folder: Path) -> list[Path]:
    """A folder's entries in natural order, less what desktops and file servers leave behind."""
    return sorted((p for p in folder.iterdir() if not p.name.startswith((".", "@", "__MACOSX"))), key=natural_key)


def files_in(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """`path` itself or the files directly in it, where they have one of these endings."""
    candidates = visible(path) if path.is_dir() else [path]
    return [file for file in candidates if file.name.lower().endswith(suffixes) and file.is_file()]


def bag_files(path: Path) -> list[Path]:
    files = files_in(path.parent if path.name == "metadata.yaml" else path, BAG_SUFFIXES)
    # Playing a compressed bag leaves its unpacked copy beside it.
    return [file for file in files if file.with_suffix("") not in files]


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A scratch file with the same ending, which takes the place of `path` once it is written."""
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush(file: Path) -> None:
    """Put a file on the disk, so that a loss of power after its renaming cannot leave it empty."""
    with file.open("rb") as opened:
        os.fsync(opened.fileno())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The folder, made if need be, for this process alone. The lock ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
