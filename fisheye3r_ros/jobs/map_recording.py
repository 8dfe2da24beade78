"""Maps a whole recording, as fast as it goes and with the same result on every run."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fisheye3r_ros.config import Config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.output_folder import check_output
from fisheye3r_ros.formats.shots import Recording, Shot
from fisheye3r_ros.frames import Frame, Instant
from fisheye3r_ros.jobs.saving import save_map
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.mapping.synchronizer import Synchronizer
from fisheye3r_ros.models.prediction import Predictor

_PATIENCE = 2.0  # seconds by which one camera may lag another in a recording
_NAMED_FAILURES = 5  # unreadable frames that are named for each camera; the others are counted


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


def read_instants(recording: Recording, tolerance: float) -> Iterator[Instant]:
    """The decoded instants in order. Whatever is left out is named in the recording's warnings."""
    failures: Counter[str] = Counter()
    for shots in _synchronised(recording, tolerance):
        frames = []
        for shot in shots:
            try:
                frames.append(Frame(shot.camera, shot.stamp, shot.decode()))
            except Fisheye3RError as error:
                failures[shot.camera] += 1
                if failures[shot.camera] <= _NAMED_FAILURES:
                    recording.warnings.append(f"Left out a frame of {shot.camera} at {shot.stamp / 1e9:.3f} s: {error}")
        if frames:
            yield Instant(tuple(frames))
    for camera, count in failures.items():
        if count > _NAMED_FAILURES:
            recording.warnings.append(f"In all, {count} frames of {camera} could not be read.")


def _synchronised(recording: Recording, tolerance: float) -> Iterator[list[Shot]]:
    synchronizer = Synchronizer[Shot](list(recording.cameras), tolerance, _PATIENCE)
    instants = together = 0
    for shots in _groups(recording, synchronizer):
        instants, together = instants + 1, together + (len(shots) > 1)
        yield shots
    for camera, count in synchronizer.dropped.items():
        recording.warnings.append(
            f"Left out {count} frames of {camera} that were repeated, out of order or over {_PATIENCE:g} s late. "
            "If its stamps are wrong, set use_arrival_time."
        )
    if len(recording.cameras) > 1 and instants and not together:
        recording.warnings.append(f"No two cameras ever agree in time to within sync_tolerance ({tolerance:g} s).")


def _groups(recording: Recording, synchronizer: Synchronizer[Shot]) -> Iterator[list[Shot]]:
    for count, shot in enumerate(recording.shots()):
        if synchronizer.is_rewind(shot.camera, shot.stamp):
            recording.warnings.append(
                f"The clock of {shot.camera} jumps back to {shot.stamp / 1e9:.3f} s, so the last "
                f"{recording.count - count} frames were left out. Set use_arrival_time to map them too."
            )
            break
        yield from synchronizer.add(shot.camera, shot.stamp, shot)
    yield from synchronizer.flush()
