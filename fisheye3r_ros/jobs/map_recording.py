"""Maps a whole recording, as fast as it goes and with the same result on every run."""

from __future__ import annotations

import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict
from errno import EDQUOT, EFBIG, ENOSPC
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from fisheye3r_ros.config import Config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.output_folder import check_output, earlier_report
from fisheye3r_ros.formats.saved_map import open_saved_map
from fisheye3r_ros.formats.shots import Recording
from fisheye3r_ros.frames import Frame
from fisheye3r_ros.jobs.checkpoints import Checkpoints
from fisheye3r_ros.jobs.exports import chosen_exports
from fisheye3r_ros.jobs.instants import read_ahead, read_instants
from fisheye3r_ros.jobs.saving import extends, load_map, save_map
from fisheye3r_ros.mapping.mapper import Mapper

if TYPE_CHECKING:
    from fisheye3r_ros.models.prediction import Predictor

logger = logging.getLogger(__name__)


class MapJob:
    """One recording into one folder. Making it refuses whatever can be refused before a network is loaded.

    `source` says where the recording comes from. It goes into the report, and must match for a run to be resumed.
    """

    def __init__(
        self,
        recording: Recording,
        config: Config,
        folder: Path,
        source: Mapping[str, Any],
        *,
        save_depth: bool = False,
        overwrite: bool = False,
    ) -> None:
        self.recording, self.folder = recording, folder
        self._config, self._source, self._save_depth = config, source, save_depth
        self._checkpoints = Checkpoints(folder, _identity(recording, config, source), overwrite)
        self._after_interruption = self._checkpoints.resumable and earlier_report(folder).get("interrupted", False)
        self._overwrite = overwrite or self._after_interruption
        check_output(folder, self._overwrite, chosen_exports(config.node.export))
        if config.input.load_map and not self._checkpoints.resumable:
            with open_saved_map(Path(config.input.load_map).expanduser()):
                pass
        self._done = 0  # frames
        self._started = time.perf_counter()

    def run(
        self, model: Predictor, progress: Callable[[int], None] = lambda frames: None, stop: Event | None = None
    ) -> dict[str, Any]:
        """Write the map and return its report. Once `stop` is set, the map so far is written instead."""
        self._started = time.perf_counter()
        try:
            with self._checkpoints.claimed():
                mapper = self._mapper(model)
                if not self._feed(mapper, progress, stop or Event()):
                    return self._save(mapper, model, interrupted=True)
                progress(self.recording.count)
                report = self._save(mapper, model, interrupted=False)
                self._checkpoints.discard()
                return report
        except OSError as error:
            if error.errno not in (ENOSPC, EDQUOT, EFBIG):
                raise
            raise Fisheye3RError(
                f"Cannot keep the growing map in {tempfile.gettempdir()}: {error.strerror}. Make room there or set "
                "TMPDIR. The same command then goes on from its last checkpoint."
            ) from None

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self._started

    def _mapper(self, model: Predictor) -> Mapper:
        recording = self.recording
        mapper = Mapper(model, list(recording.cameras), self._config.mapping)
        for camera in recording.cameras:
            lens, mount = recording.lenses.get(camera), recording.mounts.get(camera)
            mapper.calibrate(camera, lens, mount, recording.masks.get(camera))
        if self._checkpoints.resumable:
            state = self._checkpoints.restore(mapper)
            self._done = sum(camera.frames for camera in mapper.summary().values())
            self._started -= state["seconds"]
            for warning in state["warnings"]:
                recording.warn(warning)
            logger.info("Resuming an unfinished run after %d of %d frames", self._done, recording.count)
        elif self._config.input.load_map:
            load_map(mapper, Path(self._config.input.load_map))
        return mapper

    def _feed(self, mapper: Mapper, progress: Callable[[int], None], stop: Event) -> bool:
        """Returns whether the recording's end was reached."""
        instants = read_instants(self.recording, self._config.mapping.sync_tolerance, after=mapper.resume_stamp)
        with closing(read_ahead(instants)) as decoded:
            for instant in decoded:
                mapper.add(instant)
                self._done += len(instant.frames)
                progress(self._done)
                stopping = stop.is_set()
                # Before the slower saving, since whatever sent SIGTERM may soon send SIGKILL.
                if stopping or self._checkpoints.due:
                    warnings = list(self.recording.warnings)
                    self._checkpoints.write(mapper, {"seconds": self._seconds, "warnings": warnings})
                if stopping:
                    return False
        return True

    def _frames(self, first: int, last: int) -> Iterator[Frame]:
        tolerance = self._config.mapping.sync_tolerance
        for instant in read_instants(self.recording, tolerance, after=first - round(tolerance * 1e9) - 1):
            if instant.stamp > last:
                return
            yield from instant.frames

    def _save(self, mapper: Mapper, model: Predictor, interrupted: bool) -> dict[str, Any]:
        warnings = list(self.recording.warnings)
        if interrupted:
            warnings.append(f"Interrupted after {self._done} of {self.recording.count} frames.")
        # Neither a part of a map nor a map that grew from another holds all that the earlier result did.
        keep_earlier = interrupted or extends(self.folder, self._config.input.load_map)
        return save_map(
            mapper,
            model,
            self.folder,
            seconds=self._seconds,
            warnings=warnings,
            exports=self._config.node.export,
            frames=None if interrupted else self._frames,
            notes={**self._source, "interrupted": interrupted},
            save_depth=self._save_depth,
            overwrite=self._overwrite,
            keep_earlier=keep_earlier and not self._after_interruption,
        )


def _identity(recording: Recording, config: Config, source: Mapping[str, Any]) -> dict[str, Any]:
    """What shapes the map. Defaults are left out, so that a release with more settings resumes this one's runs."""

    def shaping(config: Config) -> dict[str, Any]:
        model = {name: getattr(config.model, name) for name in ("backbone", "weights", "tokens")}
        return asdict(config.input) | asdict(config.mapping) | model

    defaults = shaping(Config())
    return {
        **source,
        "cameras": recording.cameras,
        "frames": recording.count,
        "lenses": {camera: asdict(lens) for camera, lens in recording.lenses.items()},
        "mounts": {camera: mount.round(6).tolist() for camera, mount in recording.mounts.items()},
        **{name: value for name, value in shaping(config).items() if value != defaults[name]},
    }
