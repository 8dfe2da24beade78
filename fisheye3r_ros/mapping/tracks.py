"""What the images show: corners, their matches, and the record of one instant. Instants go by their stamps."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, starmap

import numpy as np

from fisheye3r_ros.mapping.cameras import Picture
from fisheye3r_ros.mapping.features import follow
from fisheye3r_ros.mapping.places import Keepsake
from fisheye3r_ros.mapping.surface import Surface

TRACK_LIFE = 12  # keyframes; a followed patch drifts off its corner


@dataclass(frozen=True, eq=False)
class Corners:
    """Pixels of one keyframe picture, each the host of a landmark."""

    camera: str
    instant: int
    pixels: np.ndarray

    def as_matches(self) -> Matches:
        return Matches(self, self.camera, self.instant, np.arange(len(self.pixels)), self.pixels)


@dataclass(frozen=True, eq=False)
class Matches:
    """Where some of a host's corners are in one picture."""

    host: Corners
    camera: str
    instant: int
    index: np.ndarray  # into the host
    pixels: np.ndarray

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, keep: np.ndarray) -> Matches:
        return Matches(self.host, self.camera, self.instant, self.index[keep], self.pixels[keep])


@dataclass(eq=False)
class Shot:
    """One instant. The tracker fills it in; from its window on, only the back end changes it."""

    instant: int
    stamps: dict[str, int]  # of each camera's frame
    matches: list[Matches]
    motion: np.ndarray = field(default_factory=lambda: np.eye(4))  # from the keyframe before, as tracked
    announced: set[str] = field(default_factory=set)  # cameras whose pose has been handed out
    odometry: np.ndarray | None = None  # odom_from_base
    settled: bool = False  # `motion` is final, and the matches are gone
    # Keyframes only:
    keyframe: bool = False
    introduces_camera: bool = False
    survival: float = 1.0  # share of the tracks that came through from the last keyframe, or live, the last instant
    corners: list[Corners] = field(default_factory=list)
    pictures: dict[str, Picture] = field(default_factory=dict)  # let go once nothing new can match them
    surfaces: dict[str, Surface] = field(default_factory=dict)  # where the network ran
    keepsakes: dict[str, Keepsake] = field(default_factory=dict)  # one for each surface
    stride: float | None = None  # metres from the keyframe before, if measured
    frames_before: dict[str, int] = field(default_factory=dict)  # how many each camera had given

    @property
    def reach(self) -> float | None:
        """The typical range of the scene, by the camera that has it closest."""
        return 1 / max(surface.typical for surface in self.surfaces.values()) if self.surfaces else None

    def likeness(self, other: Shot) -> float:
        shared = self.keepsakes.keys() & other.keepsakes.keys()
        return max((float(self.keepsakes[c].signature @ other.keepsakes[c].signature) for c in shared), default=-1)

    def drop_views(self, cameras: Collection[str]) -> None:
        self.keepsakes = {camera: kept for camera, kept in self.keepsakes.items() if camera not in cameras}
        self.surfaces = {camera: kept for camera, kept in self.surfaces.items() if camera not in cameras}

    def tracks(self, camera: str) -> list[Matches]:
        """Every landmark that this camera's picture shows."""
        hosted = [corners.as_matches() for corners in self.corners if corners.camera == camera]
        return [matches for matches in self.matches if matches.camera == camera] + hosted


def pixels_of(tracks: Sequence[Matches]) -> np.ndarray:
    return np.concatenate([np.empty((0, 2)), *(matches.pixels for matches in tracks)])


def in_both(earlier: Sequence[Matches], later: Sequence[Matches]) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, in each of two pictures, of the landmarks that both show."""
    hosts: dict[Corners, int] = {}
    names = [
        np.concatenate([np.empty(0, int), *(m.index + (hosts.setdefault(m.host, len(hosts)) << 32) for m in tracks)])
        for tracks in (earlier, later)
    ]
    _, before, after = np.intersect1d(names[0], names[1], return_indices=True)
    return pixels_of(earlier)[before], pixels_of(later)[after]


def kept(tracks: Sequence[Matches], keep: np.ndarray) -> list[Matches]:
    """The tracks that pass one mask over them all."""
    return list(filter(None, (m[keep[rows]] for m, rows in zip(tracks, spans(map(len, tracks)), strict=True))))


def spans(lengths: Iterable[int]) -> Iterator[slice]:
    """Where parts of these lengths lie, once they are concatenated."""
    return starmap(slice, pairwise(accumulate(lengths, initial=0)))


def follow_tracks(
    tracks: Sequence[Matches], source: Picture, target: Picture, camera: str, instant: int, warp: np.ndarray | None
) -> list[Matches]:
    """The source's tracks that are found again in the target, which `camera` took at `instant`."""
    if not sum(map(len, tracks)):
        return []
    pixels, found = follow(source, target, pixels_of(tracks), warp)
    parts = zip(tracks, spans(map(len, tracks)), strict=True)
    return kept([Matches(m.host, camera, instant, m.index, pixels[rows]) for m, rows in parts], found)
