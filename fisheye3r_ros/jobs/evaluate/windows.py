"""Labelled input as short windows of views, each with what is true of it. Imports no torch."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from fisheye3r_ros.config import Distillation
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.labels import DEPTH_TOLERANCE, Labels
from fisheye3r_ros.formats.shots import Recording, Shot
from fisheye3r_ros.formats.training_input import open_training_input
from fisheye3r_ros.frames import Frame
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.jobs.instants import read_instants
from fisheye3r_ros.mapping.cameras import Camera, make_cameras

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

STEP = 190_000_000  # nanoseconds between a window's instants, at least, so that a fast camera has moved
STILL = 0.02  # metres between two views, up to which labels do not give the direction


@dataclass(frozen=True, eq=False)
class View:
    camera: str
    image: np.ndarray
    lens: Lens  # in the pixels of that image
    fisheye: bool
    imaged: np.ndarray  # a grid: 1 where the lens forms an image that no mask hides
    pose: np.ndarray | None  # world_from_camera
    depth: np.ndarray | None  # a grid of range along the ray, NaN where unknown


@dataclass(frozen=True)
class Window:
    views: list[View]  # instant by instant
    least_baseline: float = STILL

    def where(self, wanted: Callable[[View], bool]) -> Window:
        return replace(self, views=list(filter(wanted, self.views)))

    def by_camera(self) -> list[Window]:
        cameras = dict.fromkeys(view.camera for view in self.views)
        return [replace(self, views=[view for view in self.views if view.camera == name]) for name in cameras]


def of_type(windows: Iterable[Window], fisheye: bool) -> list[Window]:
    """The windows with only their views of one type."""
    return [part for window in windows if (part := window.where(lambda view: view.fisheye == fisheye)).views]


def mixed(windows: Iterable[Window]) -> list[Window]:
    return [window for window in windows if len({view.fisheye for view in window.views}) == 2]


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """Up to `count` of them, from the first to the last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def read_windows(path: Path, config: Distillation, instants: int, count: int) -> list[Window]:
    """Up to `count` windows that do not overlap, from all over the input. Only their frames are decoded."""
    with open_training_input(path, config.updated({"scheme": "sl+"})) as (recording, labels):
        assert labels
        tolerance = config.mapping.sync_tolerance
        runs = _choose(_timeline(recording, tolerance), labels, instants, count)
        wanted = {key for run in runs for key in run}
        decoded = read_instants(recording, tolerance, lambda shots: (shots[0].camera, shots[0].stamp) in wanted)
        frames = [frame for instant in decoded for frame in instant.frames]
        views: dict[_Key, View] = {}
        for name, camera in make_cameras(list(recording.cameras), config.mapping.among(recording.cameras)).items():
            camera.given_lens, camera.given_mask = recording.lenses.get(name), recording.masks.get(name)
            if not camera.given_lens and not camera.panorama:
                raise Fisheye3RError(f"The camera {name} of {path} has no lens. Give a calibration, or leave it out.")
            views |= _views(camera, [frame for frame in frames if frame.camera == name], labels, recording)
    for warning in recording.warnings:
        logger.warning(warning)
    windows = [Window([views[key] for key in run if key in views], STILL * labels.metric) for run in runs]
    if not any(window.views for window in windows):
        raise Fisheye3RError(f"{path} has no frame that can be scored.")
    return [window for window in windows if window.views]


_Key = tuple[str, int]  # a frame's camera and stamp


def _timeline(recording: Recording, tolerance: float) -> list[list[_Key]]:
    timeline, order = [], list(recording.cameras)

    def note(shots: list[Shot]) -> bool:
        timeline.append(sorted(((shot.camera, shot.stamp) for shot in shots), key=lambda key: order.index(key[0])))
        return False

    list(read_instants(recording, tolerance, note))
    kept: list[list[_Key]] = []
    last: dict[str, int] = {}
    for instant in timeline:
        if any(stamp >= last.get(camera, stamp - STEP) + STEP for camera, stamp in instant):
            last |= dict(instant)
            kept.append(instant)
    return kept


def _choose(timeline: list[list[_Key]], labels: Labels, instants: int, count: int) -> list[list[_Key]]:
    """Whole windows before a short last one, and those with depth before those without."""
    starts = range(0, max(1, len(timeline) - instants + 1), instants)
    runs = [[key for instant in timeline[start : start + instants] for key in instant] for start in starts]
    cameras = {camera for run in runs for camera, _ in run}
    taken = {camera: np.array([stamp for stamp, _ in labels.depths(camera)], np.int64) for camera in cameras}
    ranged = [run for run in runs if any((abs(taken[name] - stamp) <= DEPTH_TOLERANCE).any() for name, stamp in run)]
    return spread(ranged or runs, count)


def _views(camera: Camera, frames: list[Frame], labels: Labels, recording: Recording) -> dict[_Key, View]:
    pictures = {}
    for frame in frames:
        if why := camera.refusal(frame):
            recording.warn(f"Left out frames of {frame.camera}: {why}.")
        else:
            pictures[frame.stamp] = camera.picture(frame)
    if not (lens := camera.lens):
        return {}
    name, stamps, views = frames[0].camera, list(pictures), {}
    poses = list(labels.poses_at(name, stamps))
    for stamp, pose, ranges in zip(stamps, poses, labels.ranges_at(name, stamps, lens), strict=True):
        depth = camera.masked(ranges) if ranges is not None and np.isfinite(ranges).any() else None
        imaged = pictures[stamps[-1]].footprint  # the last one knows all that has been lit
        views[name, stamp] = View(name, pictures[stamp].rgb, lens, bool(camera.fisheye), imaged, pose, depth)
    return views
