"""What the mapper hands out. Poses are those of optical frames, in a map whose z axis is up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.lens import Lens

if TYPE_CHECKING:
    from fisheye3r_ros.mapping.occupancy import OccupancyGrid

MEASURED_SCALES = ("rig", "odometry", "height")  # the best first


@dataclass(frozen=True, eq=False)
class Placement:
    """Where one frame was taken."""

    camera: str
    stamp: int
    map_from_camera: np.ndarray


@dataclass(frozen=True, eq=False)
class Extension:
    """What one window added to the map."""

    stamp: int  # of its newest keyframe
    cloud: Cloud
    late: list[Placement]  # frames that `track` could not place when they came, oldest first
    moved: bool = False  # a loop or a merge has moved what was there before


@dataclass(frozen=True, eq=False)
class Segment:
    """One connected part of the map, with its own origin."""

    placements: list[Placement]  # oldest first
    cloud: Cloud
    scale_source: str = "none"
    loops: int = 0
    grid: Callable[[], OccupancyGrid | None] = lambda: None  # worked out when asked for; None unless metric

    @property
    def metric(self) -> bool:
        return self.scale_source in MEASURED_SCALES


@dataclass(frozen=True, eq=False)
class DepthImage:
    """Range along the ray in map units, NaN where unknown, on a grid over the whole image."""

    camera: str
    stamp: int
    segment: int  # index into `Mapper.finish()`
    range: np.ndarray
    image: np.ndarray | None = None  # a keyframe's RGB picture, on the same grid


@dataclass(frozen=True, eq=False)
class CameraSummary:
    fisheye: bool | None  # None until the first window
    frames: int
    lens: Lens | None  # in the pixels of the input images
    calibrated: bool  # the lens was given, not estimated
    mount: np.ndarray | None = None  # rig_from_camera, in map units
