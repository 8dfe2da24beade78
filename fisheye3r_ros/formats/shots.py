"""What every kind of input comes down to."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.lens import Lens

LAG = 2 * 10**9  # nanoseconds by which one camera may trail another in a recording


@dataclass(frozen=True, eq=False)
class Shot:
    """A frame that is not decoded yet."""

    camera: str
    stamp: int
    decode: Callable[[], np.ndarray]
    odometry: np.ndarray | None = None  # odom_from_base at the stamp


class Span(NamedTuple):
    """The stamps from `first` up to, but without, `end`."""

    first: int = -(2**62)
    end: int = 2**62

    def holds(self, stamp: int) -> bool:
        return self.first <= stamp < self.end

    def widened(self) -> Span:
        """The frames that decide which of them belong together."""
        return Span(self.first - LAG, self.end + LAG)

    def share(self, first: int, last: int) -> float:
        """How much of the time from `first` to `last` it holds."""
        return max(min(self.end, last + 1) - max(self.first, first), 0) / max(last + 1 - first, 1)


@dataclass(frozen=True)
class Stretch:
    """The part of a recording that is wanted."""

    start: float = 0.0  # seconds from the first image
    duration: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.start < math.inf:
            raise Fisheye3RError(f"The start must be zero or more seconds, not {self.start:g}.")
        if self.duration is not None and not self.duration > 0:
            raise Fisheye3RError(f"The duration must be more than zero seconds, not {self.duration:g}.")

    def span(self, first: int, last: int) -> Span:
        """In a recording that runs from one of these stamps to the other."""
        if self.start and self.start > (length := (last - first) / 1e9):
            raise Fisheye3RError(f"The start, {self.start:g} s, is past the end of the recording, {length:.1f} s.")
        begin, whole = first + round(self.start * 1e9), Span()
        end = begin + round(min(self.duration, 1e9) * 1e9) if self.duration else whole.end
        return Span(begin if self.start else whole.first, end)


class Stream(NamedTuple):
    """What a camera's frames are stored as, and how many there are in the whole recording."""

    encoding: str
    frames: int


@dataclass
class Recording:
    cameras: dict[str, str]  # each camera's topic, folder or file
    count: int  # of shots in the span: at least 1, and only an estimate for a part of a bag or video
    shots: Callable[[Span], Iterator[Shot]]  # those of a span and perhaps some more, in the order of recording
    lenses: dict[str, Lens] = field(default_factory=dict)
    mounts: dict[str, np.ndarray] = field(default_factory=dict)  # base_from_camera
    warnings: list[str] = field(default_factory=list)  # may grow while the shots are read
    masks: dict[str, np.ndarray] = field(default_factory=dict)  # true where the image is to be used
    offsets: dict[str, int] = field(default_factory=dict)  # nanoseconds that the user adds to a camera's clock
    streams: dict[str, Stream] = field(default_factory=dict)
    span: Span = field(default_factory=Span)  # what the user wants of it
    odometry: str = ""  # where it comes from, once a shot has some

    def warn(self, warning: str) -> None:
        """Once, however often the shots are read."""
        if warning not in self.warnings:
            self.warnings.append(warning)
