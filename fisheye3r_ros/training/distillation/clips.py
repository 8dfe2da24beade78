"""Keyframes on disk, and the short multi-view clips that are made of them."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fisheye3r_ros.formats.images import read_image
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.models.readers import Kind

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 8


@dataclass(frozen=True, eq=False)
class Source:
    """One camera of one input."""

    name: str
    kind: Kind
    lens: Lens  # in the pixels of its keyframes
    footprint: np.ndarray  # a coarse grid: 1 where the lens forms an image
    masked: np.ndarray | None = None  # a grid: true where the image is not to be used


@dataclass(frozen=True, eq=False)
class Keyframe:
    source: Source
    file: Path
    true_pose: np.ndarray | None = None  # world_from_camera
    depth_file: Path | None = None  # true range along the ray, NaN where unknown

    def image(self) -> np.ndarray:
        return read_image(self.file)


@dataclass(frozen=True, eq=False)
class Clip:
    frames: tuple[Keyframe, ...]  # instant by instant
    labelled: bool = False
    metric: bool = True  # whether the labels are in metres
    aspect: float | None = None  # the mean of the whole rig's, which shapes the network's input when it maps

    @property
    def name(self) -> str:
        return hashlib.sha256(" ".join(frame.file.name for frame in self.frames).encode()).hexdigest()[:16]

    @property
    def wide(self) -> bool:
        """Whether it has a frame that reads tokens."""
        return any(frame.source.kind for frame in self.frames)


Stretch = list[list[Keyframe]]  # instants that follow each other closely


def cut_clips(stretch: Stretch, sources: Sequence[Source], views: int) -> Iterator[tuple[Keyframe, ...]]:
    """Overlapping runs of these cameras' frames. A rig too large to be seen twice in a clip is taken in turns."""
    together = min(len(sources), views // 2)
    for start in range(0, len(stretch), max(1, views // together // 2)):
        for first in range(0, len(sources), together):
            offset = first + start * (together < len(sources))
            group = [sources[(offset + index) % len(sources)] for index in range(together)]
            frames = [frame for instant in stretch[start : start + views] for frame in instant if frame.source in group]
            if len(frames) >= views or (start == 0 and len(frames) > 1):
                yield tuple(frames[:views])


def hold_out(inputs: Sequence[Sequence[Clip]]) -> list[Clip]:
    """A few clips from the last tenth of each input: neighbours are too alike for scattered ones to test anything."""
    tails = [clip for clips in inputs for clip in clips[len(clips) - math.ceil(HELD_OUT_SHARE * len(clips)) :]]
    return [tails[index] for index in np.linspace(len(tails) - 1, 0, min(len(tails), MAX_HELD_OUT), dtype=int)][::-1]


def apart_from(held_out: Sequence[Clip], clips: Sequence[Clip]) -> list[Clip]:
    taken = {frame for clip in held_out for frame in clip.frames}
    return [clip for clip in clips if taken.isdisjoint(clip.frames)]
