"""The work that grows with a map, on made-up maps of two sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.formats.ply import write_ply
from fisheye3r_ros.formats.trajectory import Trajectory
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, compose, from_step, invert, normalised
from fisheye3r_ros.geometry.voxels import fused_on_disk
from fisheye3r_ros.jobs.bench.measure import timed
from fisheye3r_ros.jobs.bench.rows import Figure
from fisheye3r_ros.jobs.exports import write_exports
from fisheye3r_ros.jobs.preview import render_preview
from fisheye3r_ros.mapping.places import SIGNATURE_SIZE, PlaceIndex
from fisheye3r_ros.mapping.results import Segment
from fisheye3r_ros.mapping.route import DRIFT, WELL_TRACKED, Route, Tie

POINTS = 2_000_000, 20_000_000
KEYFRAMES = 1000, 10_000
CAMERAS = "front", "left", "right"
VOXEL, STRIP = 0.05, 250  # metres; voxels along a side of one keyframe's square of ground


def saving(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    for points in POINTS:
        for name, seconds in _saving(points, repeats).items():
            yield Figure(f"{points:,} points, {name}, CPU time", seconds, "s")


def loops(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    for keyframes in KEYFRAMES:
        for name, seconds in _looping(keyframes, repeats).items():
            yield Figure(f"{keyframes:,} keyframes, {name}, CPU time", 1000 * seconds, "ms")


def _saving(points: int, repeats: int) -> dict[str, float]:
    """A road whose every voxel is seen twice."""
    rng, cells = np.random.default_rng(0), np.indices((STRIP, STRIP, 1)).reshape(3, -1).T
    colours = rng.integers(256, size=cells.shape, dtype=np.uint8)
    square = Cloud(((cells + 0.5) * VOXEL).astype(np.float32), colours, np.zeros(len(cells), np.uint8))
    steps = np.arange(2 * points // len(cells)) * STRIP / 2 * VOXEL
    poses = compose(np.tile(np.eye(3), (len(steps), 1, 1)), np.outer(steps, (1, 0, 0)))
    path = {"front": Trajectory(list(range(1, len(poses) + 1)), poses @ BODY_FROM_OPTICAL)}
    clouds: list[Cloud] = []
    with TemporaryDirectory() as name:

        def export(kind: str) -> None:
            with TemporaryDirectory() as place:
                write_exports([kind], Path(place), Segment([], clouds[0]), path, {}, ())

        work: dict[str, Callable[[], object]] = {
            "fusing": lambda: clouds.append(fused_on_disk(map(square.moved, poses), VOXEL)),
            "PLY": lambda: write_ply(Path(name) / "cloud.ply", clouds[0]),
            "preview": lambda: render_preview("", clouds[0], {"front": path["front"].poses}, []),
            **{kind: partial(export, kind) for kind in ("pcd", "mcap", "html")},
        }
        return {step: timed(job, repeats).cpu_seconds for step, job in work.items()}


def _looping(keyframes: int, repeats: int) -> dict[str, float]:
    """One lap, whose heading has drifted."""
    rng, index, route, pose = np.random.default_rng(0), PlaceIndex(), Route(), np.eye(4)
    step, drifted = (from_step(np.array([1, 0, 0, 0, 0, turn / keyframes])) for turn in (2 * np.pi, 6.2))
    for keyframe in range(keyframes):
        signatures = normalised(rng.normal(size=(len(CAMERAS), SIGNATURE_SIZE))).astype(np.float32)
        for camera, signature in zip(CAMERAS, signatures, strict=True):
            index.add((keyframe, camera), signature)
        route.add(keyframe, pose, 10, WELL_TRACKED)
        pose = pose @ drifted
    work = {
        "searching": lambda: np.argsort(-index.likeness(signatures, []).max(0)),
        "judging a detour": lambda: route.doubles_back(0, keyframes - 1),
        "closing": lambda: route.relaxed(False, Tie(0, keyframes - 1, DRIFT, invert(step))),
    }
    return {name: timed(job, repeats).cpu_seconds for name, job in work.items()}
