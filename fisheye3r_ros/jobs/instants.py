"""A recording as decoded instants."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.shots import Recording, Shot
from fisheye3r_ros.frames import Frame, Instant
from fisheye3r_ros.mapping.synchronizer import Synchronizer

_PATIENCE = 2.0  # seconds by which one camera may lag another in a recording
_NAMED_FAILURES = 5  # unreadable frames that are named for each camera; the others are counted


def read_instants(
    recording: Recording, tolerance: float, wanted: Callable[[list[Shot]], bool] = bool
) -> Iterator[Instant]:
    """The `wanted` instants, decoded and in order. Whatever else is left out is named in the recording's warnings."""
    failures: Counter[str] = Counter()
    for shots in filter(wanted, _synchronised(recording, tolerance)):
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
