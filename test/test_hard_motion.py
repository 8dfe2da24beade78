"""What must not bend the map."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from mapper_support import DRIVE, WALK, compare, edited, instants, make_mapper, model, restamped, run

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.frames import Instant
from fisheye3r_ros.geometry.lens import Pinhole
from fisheye3r_ros.geometry.transforms import from_step, invert, length, to_step
from fisheye3r_ros.mapping.mapper import Mapper

LENS = WALK.lenses["gopro"]


def steps_from_first(placements):
    poses = np.array([placement.map_from_camera for placement in placements])
    return to_step(invert(poses[0]) @ poses)


def test_turning_on_the_spot_stays_on_the_spot():
    frame, narrow = instants(DRIVE, 8, 9)[0].frames[1], Pinhole(400, 300, 300, 300, 199.5, 149.5)
    angles, sequence = np.radians(np.r_[-40:41:5]), []
    for angle in angles:
        pixels = DRIVE.lenses[frame.camera].project(narrow.rays() @ from_step(np.r_[0, 0, 0, 0, angle, 0])[:3, :3].T)
        image = cv2.remap(frame.image, pixels.astype(np.float32), None, cv2.INTER_CUBIC)
        sequence.append(Instant((replace(frame, image=image),)))
    mapper = Mapper(model(), [frame.camera], MappingConfig())
    (segment,) = run(mapper, restamped(sequence))
    steps = steps_from_first(segment.placements)
    np.testing.assert_allclose(steps[:, 4], angles - angles[0], atol=np.radians(1.5))
    assert length(steps[:, :3]).max() < 0.02 * np.median(length(segment.cloud.points))


@pytest.mark.slow
def test_a_lorry_that_crosses_a_waiting_camera_s_view_does_not_move_it():
    walk, lorry = instants(WALK, 0, 8), cv2.resize(instants(DRIVE, 0, 1)[0].frames[0].image, (400, 360))

    def crossed(left):
        padded = np.pad(walk[-1].frames[0].image, ((0, 0), (400, 400), (0, 0)))
        padded[100:460, left : left + 400] = lorry
        return edited(walk[-1], lambda _: padded[:, 400:-400].copy())

    (segment,) = run(make_mapper(WALK, calibrated=True), restamped(walk + [crossed(x) for x in range(0, 1240, 25)]))
    travelled, waiting = steps_from_first(segment.placements[:8])[-1], steps_from_first(segment.placements[7:])
    assert len(segment.placements) == 58
    assert length(waiting[:, :3]).max() < 0.02 * length(travelled[:3])
    assert np.degrees(length(waiting[:, 3:])).max() < 0.3


def test_a_slow_camera_and_a_late_one_join_a_fast_one():
    sequence = [Instant(i.frames[: 1 if n % 3 else 2 if n < 6 else 3]) for n, i in enumerate(instants(DRIVE, 6, 19))]
    (segment,) = run(make_mapper(DRIVE, calibrated=True), sequence)
    assert len(segment.placements) == 13 + 5 + 3
    assert compare(DRIVE, segment.placements)[1] < 0.01


def test_a_camera_that_fires_late_is_placed_where_it_was_then():
    sequence = instants(DRIVE, 12, 21)
    skewed = [Instant((now.frames[0], later.frames[1])) for now, later in pairwise(sequence)]
    (segment,) = run(make_mapper(DRIVE, calibrated=True), skewed)
    assert len(segment.placements) == 16
    assert compare(DRIVE, segment.placements)[1] < 0.02  # a step is 0.14, and the keyframes' places move this by 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrong",
    [
        pytest.param(Pinhole(LENS.width, LENS.height, LENS.fx, LENS.fy, LENS.cx, LENS.cy), id="no distortion"),
        pytest.param(replace(LENS, fx=2 * LENS.fx, fy=2 * LENS.fy), id="for a larger image"),
    ],
)
def test_a_calibration_that_the_images_contradict_is_reported_and_not_followed(wrong):
    mapper = make_mapper(WALK, calibrated=False)
    mapper.calibrate("gopro", wrong)
    (segment,) = run(mapper, instants(WALK, 0, 22))
    (warning,) = mapper.warnings
    camera = mapper.summary()["gopro"]
    assert "'gopro' contradict its calibration" in warning
    assert (camera.calibrated, camera.fisheye) == (False, True)
    assert compare(WALK, segment.placements)[1] < 0.01
