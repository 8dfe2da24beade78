"""Maps a whole recording, as fast as it goes and with the same result on every run."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fisheye3r_ros.config import Config
from fisheye3r_ros.formats.output_folder import check_output
from fisheye3r_ros.formats.shots import Recording
from fisheye3r_ros.jobs.instants import read_instants
from fisheye3r_ros.jobs.saving import save_map
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.models.prediction import Predictor


def map_recording(
    recording: Recording,
    model: Predictor,
    config: Config,
    folder: Path,
    *,
    save_depth: bool = False,
    overwrite: bool = False,
    progress: Callable[[int], None] = lambda frames: None,
) -> dict[str, Any]:
    """Write the map into `folder` and return its report. `progress` is told how many frames are done."""
    started = time.perf_counter()
    check_output(folder, overwrite)
    mapper = Mapper(model, list(recording.cameras), config.mapping, keep_depth=save_depth)
    for camera in recording.cameras:
        mapper.calibrate(camera, recording.lenses.get(camera), recording.mounts.get(camera))
    done = 0
    for instant in read_instants(recording, config.mapping.sync_tolerance):
        mapper.add(instant)
        done += len(instant.frames)
        progress(done)
    progress(recording.count)
    return save_map(
        mapper,
        model,
        folder,
        seconds=time.perf_counter() - started,
        warnings=recording.warnings,
        save_depth=save_depth,
        overwrite=overwrite,
    )
