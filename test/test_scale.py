"""Where metres come from, and what odometry is good for besides."""

from dataclasses import replace

import numpy as np
import pytest
from mapper_support import DRIVE, compare, instants, model, run

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.geometry.transforms import from_step, invert, stretched
from fisheye3r_ros.mapping import piece
from fisheye3r_ros.mapping.mapper import Mapper

ODOM_FROM_WORLD = from_step(np.array([5, -3, 0, 0, 0, 2]))


def driven(cameras, start=0, stop=None, stretch=1.0):
    """The drive through some of its cameras, with odometry whose distances are too long by `stretch`."""
    bases = {v.stamp: v.world_from_camera @ invert(DRIVE.mounts[v.camera]) for v in DRIVE.views}
    return [
        replace(
            instant,
            frames=tuple(frame for frame in instant.frames if frame.camera in cameras),
            odometry=stretched(ODOM_FROM_WORLD @ bases[instant.stamp], stretch),
        )
        for instant in instants(DRIVE, start, stop)
    ]


def mapper_of(cameras, mounted=True, **settings):
    mapper = Mapper(model(), cameras, MappingConfig(**settings))
    for camera in cameras:
        mapper.calibrate(camera, DRIVE.lenses[camera], DRIVE.mounts[camera] if mounted else None)
    return mapper


def test_one_camera_takes_its_scale_from_odometry_before_its_height():
    (segment,) = run(mapper_of(["front"], camera_height=9), driven(["front"], 10, stretch=1.5))
    assert segment.scale_source == "odometry"
    assert compare(DRIVE, segment.placements)[0] == pytest.approx(1 / 1.5, rel=0.02)


def test_the_camera_s_height_gives_a_scale():
    mapper = mapper_of(["front"], mounted=False, camera_height=1.5)
    (segment,) = run(mapper, [replace(instant, odometry=None) for instant in driven(["front"], 10)])
    assert (segment.scale_source, mapper.metric) == ("height", True)
    assert compare(DRIVE, segment.placements)[0] == pytest.approx(1, rel=0.1)


def test_a_rig_s_baseline_outranks_odometry():
    (segment,) = run(mapper_of(["front", "left"]), driven(["front", "left"], 10, 18, stretch=1.5))
    assert segment.scale_source == "rig"
    assert compare(DRIVE, segment.placements)[0] == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("mounted", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_odometry_joins_the_two_sides_of_a_blackout(mounted):
    sequence, mapper = driven(["front"]), mapper_of(["front"], mounted, close_loops=False)
    (segment,) = run(mapper, sequence[:6] + sequence[16:])
    scale, shift, turn = compare(DRIVE, segment.placements)
    assert (len(segment.placements), mapper.segment, mapper.localised) == (14, 0, True)
    assert scale == pytest.approx(1, rel=0.05 if mounted else 0.15)
    assert shift < (0.01 if mounted else 0.06)
    assert turn < (1 if mounted else 15)


@pytest.mark.slow
def test_mounts_that_come_after_keyframes_have_left_memory_still_give_one_true_map(monkeypatch):
    monkeypatch.setattr(piece, "ACTIVE", 4)
    monkeypatch.setattr(piece, "BATCH", 1)
    cameras = ["front", "left"]
    mapper, sequence = mapper_of(cameras, mounted=False), [replace(i, odometry=None) for i in driven(cameras, 4)]
    for instant in sequence[:11]:
        mapper.add(instant)
    for camera in cameras:
        mapper.calibrate(camera, mount=DRIVE.mounts[camera])
    (segment,) = run(mapper, sequence[11:])
    scale, shift, turn = compare(DRIVE, segment.placements)
    assert (segment.scale_source, scale) == ("rig", pytest.approx(1, rel=0.05))
    assert (shift < 0.02, turn < 1) == (True, True)
