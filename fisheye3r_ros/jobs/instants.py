"""A recording as decoded instants."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.shots import LAG, Recording, Shot, Span
from fisheye3r_ros.frames import Frame, Instant
from fisheye3r_ros.mapping.synchronizer import Synchronizer

_NAMED_FAILURES = 5  # unreadable frames that are named for each camera; the others are counted


def read_instants(
    recording: Recording, tolerance: float, wanted: Callable[[list[Shot]], bool] = bool, after: int | None = None
) -> Iterator[Instant]:
    """The `wanted` instants, decoded and in order. Whatever else is left out is named in the recording's warnings.

    With `after`, a stamp that an earlier run has reached, reading goes on from there.
    """
    span = recording.span if after is None else Span(max(recording.span.first, after + 1), recording.span.end)
    failures: Counter[str] = Counter()
    for shots in filter(wanted, _synchronised(recording, tolerance, span)):
        frames = {}
        for shot in shots:
            try:
                frames[shot] = Frame(shot.camera, shot.stamp, shot.decode())
            except Fisheye3RError as error:
                failures[shot.camera] += 1
                if failures[shot.camera] <= _NAMED_FAILURES:
                    recording.warn(f"Left out a frame of {shot.camera} at {shot.stamp / 1e9:.3f} s: {error}")
        if frames:
            yield Instant(tuple(frames.values()), min(frames, key=lambda shot: shot.stamp).odometry)
    for camera, count in failures.items():
        if count > _NAMED_FAILURES:
            recording.warn(f"In all, {count} frames of {camera} could not be read.")


def read_ahead(instants: Iterator[Instant]) -> Generator[Instant, None, None]:
    """The same, with the next one decoded in another thread. Close this before the recording."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, instants, None)
        while (instant := coming.result()) is not None:
            coming = reader.submit(next, instants, None)
            yield instant


def _synchronised(recording: Recording, tolerance: float, span: Span) -> Iterator[list[Shot]]:
    synchronizer = Synchronizer[Shot](list(recording.cameras), tolerance, LAG / 1e9)
    instants = together = 0
    for shots in _groups(recording, synchronizer, span.widened()):
        if span.holds(min(shot.stamp for shot in shots)):
            instants, together = instants + 1, together + (len(shots) > 1)
            yield shots
    for camera, count in synchronizer.dropped.items():
        recording.warn(
            f"Left out {count} frames of {camera} that were repeated, out of order or over {LAG / 1e9:g} s late. "
            "If its stamps are wrong, set time_offsets or use_arrival_time."
        )
    if len(recording.cameras) > 1 and instants and not together:
        recording.warn(f"No two cameras ever agree in time to within sync_tolerance ({tolerance:g} s).")


def _groups(recording: Recording, synchronizer: Synchronizer[Shot], span: Span) -> Iterator[list[Shot]]:
    for shot in recording.shots(span):
        if synchronizer.is_rewind(shot.camera, shot.stamp):
            recording.warn(
                f"The clock of {shot.camera} jumps back to {shot.stamp / 1e9:.3f} s, so the frames from there on "
                "were left out. Set use_arrival_time to map them too."
            )
            break
        yield from synchronizer.add(shot.camera, shot.stamp, shot)
    yield from synchronizer.flush()
