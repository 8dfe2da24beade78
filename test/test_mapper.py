"""The mapper with the real `compact` network, on the bundled samples."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from mapper_support import DRIVE, WALK, compare, edited, instants, make_mapper, model, restamped, run

from fisheye3r_ros.errors import Fisheye3RError, OutOfMemoryError
from fisheye3r_ros.frames import Instant
from fisheye3r_ros.geometry.grids import nearest
from fisheye3r_ros.geometry.transforms import invert, length, transform
from fisheye3r_ros.mapping import piece


@pytest.fixture(scope="module")
def drive():
    mapper = make_mapper(DRIVE, calibrated=True)
    (segment,) = run(mapper, instants(DRIVE, 5, 16))
    return mapper, segment


def test_a_calibrated_rig_gets_metric_poses_for_every_frame(drive):
    mapper, segment = drive
    scale, shift, turn = compare(DRIVE, segment.placements)
    assert len(segment.placements) == 33
    assert (mapper.metric, mapper.scale_source) == (True, "rig")
    assert scale == pytest.approx(1, abs=0.02)
    assert shift < 0.005
    assert turn < 0.3
    first = segment.placements[0]
    np.testing.assert_allclose(first.map_from_camera, DRIVE.mounts[first.camera], atol=1e-6)


def test_a_hurried_window_shows_the_network_one_keyframe_and_places_them_all():
    counts = []

    class Counting:
        def __getattr__(self, name):
            return getattr(model(), name)

        def __call__(self, images, **hints):
            counts.append(len(images))
            return model()(images, **hints)

    mapper, sequence = make_mapper(DRIVE, calibrated=True, predictor=Counting()), instants(DRIVE, 5, 12)
    for index, instant in enumerate(sequence):
        mapper.track(instant)
        if index % 3 == 0:
            assert len(mapper.extend(mapper.next_window(flush=True), seen=1).cloud) > 5000
    assert counts == [3, 4, 4]
    (segment,) = mapper.finish()
    assert len(segment.placements) == 21
    assert compare(DRIVE, segment.placements)[1] < 0.01


def test_depth_is_true_and_neither_sky_nor_dark_corners_have_any(drive):
    mapper, segment = drive
    images = {(image.camera, image.stamp): image.range for image in mapper.depth_images()}
    assert len(images) == len(segment.placements)
    for view in filter(lambda view: view.depth_file, DRIVE.views):
        found = images[view.camera, view.stamp]
        true = cv2.resize(view.depth(), found.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        assert np.nanmedian(abs(found / true - 1)) < 0.03
        assert np.isfinite(found[true < 20]).mean() > 0.4
        assert np.isfinite(found[np.isnan(true)]).mean() < 0.03


def test_the_cloud_lies_on_the_scene_and_names_its_cameras(drive):
    _, segment = drive
    view = next(view for view in DRIVE.views if view.depth_file and view.camera == "front")
    pose = next(p.map_from_camera for p in segment.placements if (p.camera, p.stamp) == (view.camera, view.stamp))
    points, lens = transform(invert(pose), segment.cloud.points), DRIVE.lenses["front"]
    ratio = length(points) / nearest(view.depth(), lens.project(points), (lens.width, lens.height))
    assert (ratio < 0.9).sum() < 0.1 * (abs(ratio - 1) < 0.1).sum()  # points behind a surface are merely hidden
    assert set(segment.cloud.cameras) == {0, 1, 2}


def test_an_unknown_rig_with_a_grey_camera_and_a_small_one_is_found():
    def degrade(frame):
        if frame.camera == "left":
            return cv2.cvtColor(cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        return cv2.resize(frame.image, None, fx=0.75, fy=0.75) if frame.camera == "front" else frame.image

    mapper = make_mapper(DRIVE, calibrated=False)
    (segment,) = run(mapper, [edited(instant, degrade) for instant in instants(DRIVE, 5, 17)])
    _, shift, turn = compare(DRIVE, segment.placements)
    assert len(segment.placements) == 36
    assert (mapper.metric, mapper.scale_source) == (False, "network")
    assert shift < 0.02
    assert turn < 1.5
    for name, camera in mapper.summary().items():
        true = DRIVE.lenses[name].resized(camera.lens.width, camera.lens.height)
        assert camera.fisheye == (name != "front")
        assert camera.lens.fx == pytest.approx(true.fx, rel=0.04)
    path = np.array([placement.map_from_camera[:3, 3] for placement in segment.placements[::3]])
    assert abs(path[-1, 2]) < 0.05 * path[-1, 0]  # on level ground, forward is +x and the height stays


def test_the_same_recording_gives_the_same_map():
    first, second = (run(make_mapper(WALK, calibrated=False), instants(WALK, 0, 6))[0] for _ in range(2))
    np.testing.assert_array_equal(first.cloud.points, second.cloud.points)
    assert len(first.cloud) > 5000


def test_a_camera_that_stands_still_has_a_pose_and_a_cloud_at_once():
    mapper, sequence = make_mapper(WALK, calibrated=False), restamped(instants(WALK, 0, 1) * 20)
    assert mapper.track(sequence[0]) == []
    extension = mapper.extend(mapper.next_window())
    (first,) = extension.late
    assert len(extension.cloud) > 5000
    for instant in sequence[1:]:
        (placement,) = mapper.track(instant)
        np.testing.assert_allclose(placement.map_from_camera, first.map_from_camera, atol=2e-3)


def test_dark_and_noisy_frames_get_no_pose_and_the_map_goes_on_in_one_piece():
    sequence, rng = instants(WALK, 0, 14), np.random.default_rng(0)
    sequence[6] = edited(sequence[6], lambda frame: 0 * frame.image)
    sequence[7] = edited(sequence[7], lambda frame: rng.integers(0, 255, frame.image.shape, np.uint8))
    (segment,) = run(make_mapper(WALK, calibrated=True), sequence)
    assert [placement.stamp for placement in segment.placements] == [i.stamp for i in sequence[:6] + sequence[8:]]
    assert compare(WALK, segment.placements)[1] < 0.03


class Spoiled:
    """The real network, but with its lengths changed on some calls."""

    def __init__(self, calls, spoil):
        self.calls, self.spoil, self.count = calls, spoil, 0

    def __call__(self, images, **hints):
        prediction, self.count = model()(images, **hints), self.count + 1
        if self.count - 1 not in self.calls:
            return prediction
        poses = prediction.poses.copy()
        poses[:, :3, 3] = self.spoil(poses[:, :3, 3])
        return replace(prediction, poses=poses, depth=[self.spoil(depth) for depth in prediction.depth])


def noise(depth):
    return np.random.default_rng(0).uniform(1, 9, depth.shape)


def test_a_window_that_is_not_finite_costs_only_its_points():
    mapper = make_mapper(WALK, calibrated=True, predictor=Spoiled({1}, lambda depth: depth * np.nan))
    (segment,) = run(mapper, instants(WALK, 0, 14))
    assert np.isfinite(segment.cloud.points).all()
    assert len(segment.placements) == 14
    assert compare(WALK, segment.placements)[1] < 0.02
    assert mapper.warnings == ["A window gave no points: the network's output is not finite."]


def test_a_window_that_does_not_fit_the_device_shrinks():
    def cramped(images, **hints):
        if len(images) > 3:
            raise OutOfMemoryError("no room")
        return model()(images, **hints)

    mapper = make_mapper(WALK, calibrated=True, predictor=cramped, window=6)
    (segment,) = run(mapper, instants(WALK, 0, 14))
    assert len(segment.placements) == 14
    assert mapper.warnings == ["The device ran out of memory, so the window shrinks to 3 keyframes."]


def test_depth_that_is_noise_gives_no_map():
    assert run(make_mapper(WALK, calibrated=True, predictor=Spoiled(range(99), noise)), instants(WALK, 0, 4)) == []


@pytest.mark.parametrize("refine", [True, False])
def test_windows_in_another_unit_join_without_a_step(refine):
    def path(factor):
        predictor = Spoiled({2}, lambda depth: factor * depth)
        (segment,) = run(make_mapper(WALK, True, predictor, refine=refine, window=3), instants(WALK, 0, 10))
        return np.array([placement.map_from_camera[:3, 3] for placement in segment.placements])

    plain = path(1)
    np.testing.assert_allclose(path(8), plain, atol=0.01 * length(plain[-1]))


@pytest.mark.slow
def test_a_long_wait_before_setting_off_leaves_the_same_map():
    walk = instants(WALK)
    waiting = [Instant((replace(walk[0].frames[0], stamp=i * 2 * 10**9),)) for i in range(1, piece.ACTIVE + 20)]
    (plain,), (late,) = (run(make_mapper(WALK, calibrated=False), before + walk) for before in ([], waiting))
    assert len(late.placements) == len(waiting) + len(walk)
    assert compare(WALK, late.placements[len(waiting) :])[1] < 0.01
    assert len(late.cloud) == pytest.approx(len(plain.cloud), rel=0.15)
    ends = np.array([segment.placements[-1].map_from_camera[:3, 3] for segment in (plain, late)])
    assert length(np.diff(ends / length(ends)[:, None], axis=0)) < np.radians(2)  # levelled alike


def test_tracking_goes_on_while_another_thread_extends_and_the_rig_comes_late():
    mapper, sequence, placements = make_mapper(DRIVE, calibrated=False), instants(DRIVE, 5, 16), []
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(time.sleep, 0)
        for index, instant in enumerate(sequence):
            if index % 3 == 0:
                job.result()
            if index == 3:
                for camera, lens in DRIVE.lenses.items():
                    mapper.calibrate(camera, lens, DRIVE.mounts[camera])
            placements += mapper.track(instant)
            if job.done() and (window := mapper.next_window()):
                job.result()
                job = pool.submit(mapper.extend, window)
        job.result()
    (segment,) = mapper.finish()
    scale, shift, _ = compare(DRIVE, segment.placements)
    assert placements
    assert len(segment.placements) == 33
    assert scale == pytest.approx(1, abs=0.03)
    assert shift < 0.01


def test_placeholders_and_frames_of_another_shape_are_left_out_by_name():
    sequence, sizes = instants(WALK, 0, 5), {0: (1, 1), 2: (400, 400), 3: (424, 240)}
    for index, size in sizes.items():
        sequence[index] = edited(sequence[index], lambda frame, size=size: cv2.resize(frame.image, size))
    mapper = make_mapper(WALK, calibrated=False)
    (segment,) = run(mapper, sequence)
    assert [placement.stamp for placement in segment.placements] == [sequence[i].stamp for i in (1, 3, 4)]
    assert [("1x1" in warning, "400x400" in warning) for warning in mapper.warnings] == [(True, False), (False, True)]


def test_a_type_for_an_unknown_camera_is_refused():
    with pytest.raises(Fisheye3RError, match=r"'rear'.*front, left, right"):
        make_mapper(DRIVE, calibrated=False, fisheye_cameras=("rear",))
