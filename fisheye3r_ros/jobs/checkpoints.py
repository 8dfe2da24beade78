"""What lets a run that was stopped or killed go on."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import atomically, locked
from fisheye3r_ros.formats.output_folder import writing_to
from fisheye3r_ros.formats.saved_map import SAVED_MAP, open_saved_map, write_saved_map

if TYPE_CHECKING:
    from fisheye3r_ros.mapping.mapper import Mapper

logger = logging.getLogger(__name__)

PERIOD = 60.0  # seconds between two checkpoints, at least
SHARE = 0.03  # of a run's time that they may take. The period grows with the map.
_FOLDER = ".checkpoint"


class Checkpoints:
    """A saved map in the output folder, noted with everything that its run was given."""

    def __init__(self, folder: Path, run: Mapping[str, Any], overwrite: bool) -> None:
        self._folder, self._file = folder, folder / _FOLDER / SAVED_MAP
        self._run = json.loads(json.dumps(run))
        self._due = time.monotonic() + PERIOD
        self.resumable = False
        if self._file.exists():
            try:
                self._check()
                self.resumable = True
            except Fisheye3RError as error:
                if not overwrite:
                    raise Fisheye3RError(f"{error} To start afresh, add --overwrite.") from None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out. A run that leaves nothing leaves no folder either."""
        made = [place for place in (self._folder, *self._folder.parents) if not place.exists()]
        with ExitStack() as stack:
            with writing_to(self._folder):
                stack.enter_context(locked(self._file.parent))
                for half_written in set(self._file.parent.glob(f"*{SAVED_MAP}")) - {self._file}:
                    half_written.unlink()
            try:
                yield
            finally:
                with suppress(OSError):  # not empty
                    for place in (self._file.parent, *made):
                        place.rmdir()

    def restore(self, mapper: Mapper) -> dict[str, Any]:
        """Returns the state that was written with it."""
        with open_saved_map(self._file) as saved:
            mapper.restore(saved.read, resume=True)
            return dict(saved.notes["state"])

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def write(self, mapper: Mapper, state: Mapping[str, Any]) -> None:
        started = time.monotonic()
        try:
            with atomically(self._file) as partial:
                write_saved_map(partial, mapper.records(), {"run": self._run, "state": state})
        except OSError as error:  # there may be room again by the end
            logger.warning("Cannot write a checkpoint to %s: %s.", self._folder, error.strerror)
        self._due = time.monotonic() + max(PERIOD, (time.monotonic() - started) / SHARE)

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)

    def _check(self) -> None:
        with open_saved_map(self._file) as saved:
            theirs = saved.notes["run"]
            other = [name for name in {**theirs, **self._run} if theirs.get(name) != self._run.get(name)]
        if other:
            raise Fisheye3RError(
                f"{self._folder} holds an unfinished run that differs in: {', '.join(other)}. "
                "Its own command resumes it."
            )
