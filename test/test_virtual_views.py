"""Cutting a fisheye into pinhole views and lifting their geometry back, in a scene whose every ray is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fisheye3r_ros.geometry.lens import KannalaBrandt, Pinhole
from fisheye3r_ros.geometry.transforms import from_step, invert, length, normalised
from fisheye3r_ros.models.prediction import Prediction
from fisheye3r_ros.models.view_layout import plan_views
from fisheye3r_ros.models.view_warps import cut_views, lift_views
from fisheye3r_ros.models.virtual_views import VirtualViews

WIDE = KannalaBrandt(300, 300, 88, 88, 152, 147, (0.01, -0.003))  # 195 degrees
MILD = KannalaBrandt(320, 240, 210, 210, 159.5, 119.5, (0.05,))
FRONT = Pinhole(160, 120, 110, 110, 79.5, 59.5)
POSE = from_step(np.array([0.3, -0.2, 0.5, 0.1, 0.9, -0.2]))


def room_range(lens, pose, shape):
    """From inside a sphere of radius 3."""
    along = lens.rays(*shape) @ pose[:3, :3].T @ pose[:3, 3]
    return np.sqrt(along**2 + 9 - pose[:3, 3] @ pose[:3, 3]) - along


def compass(lens):
    """An image whose colour is the direction in which each pixel looks."""
    return np.rint(127.5 + 127 * np.nan_to_num(lens.rays())).astype(np.uint8)


def perfect(lenses, poses, shape=(60, 80)):
    depth = [room_range(lens, pose, shape) for lens, pose in zip(lenses, poses, strict=True)]
    ones = [np.ones(shape)] * len(depth)
    rays = [lens.rays(*shape) for lens in lenses]
    return Prediction(np.array(poses), rays, depth, ones, [x > 0 for x in ones], np.zeros(len(depth), bool))


def perfect_views(layout):
    return perfect([layout.pinhole] * len(layout.fisheye_from_view), POSE @ layout.fisheye_from_view)


class Oracle:
    """In place of a network: answers with the room's truth for the lenses and poses that it is given."""

    name, device, kinds = "oracle", "cpu", ()
    network = SimpleNamespace(input_size=lambda aspect: (120, round(120 * aspect)))

    def __init__(self):
        self.warnings, self.shown = [], []

    def signature(self, image):
        return image.mean((0, 1))

    def __call__(self, images, *, resize, fisheye, lenses, poses, dense):
        assert not any(fisheye)
        self.shown = [image.shape[:2] for image in images]
        assert all(isinstance(lens, Pinhole) for lens in lenses)
        return perfect(lenses, poses)


class Guide:
    def fisheye_probability(self, images):
        return np.array([float(image.shape[1] == MILD.width) for image in images])

    def __call__(self, images, fisheye):
        return perfect([replace(MILD, distortion=())] * len(images), [POSE] * len(images))


@pytest.mark.parametrize(("lens", "count"), [(MILD, 1), (WIDE, 4)])
def test_few_views_cover_the_field_and_lift_back_to_the_truth(lens, count):
    layout = plan_views(lens, 160, 120)
    assert len(layout.fisheye_from_view) == count
    lifted = lift_views(perfect_views(layout), lens, layout)
    depth, valid = lifted.depth[0], lifted.valid[0]
    assert valid[lens.rays(*depth.shape)[..., 2] > np.cos(np.radians(97))].mean() > 0.9
    np.testing.assert_allclose(depth[valid], room_range(lens, POSE, depth.shape)[valid], rtol=5e-3)
    np.testing.assert_allclose(length(lifted.points[0][valid]), 3, rtol=5e-3)
    np.testing.assert_allclose(lifted.poses[0], POSE, atol=1e-9)
    assert (lifted.rays[0][valid, 2] < 0).any() == (lens is WIDE)


@pytest.mark.parametrize("lens", [WIDE, WIDE.resized(1500, 1500)])
def test_each_view_shows_what_a_pinhole_turned_that_way_would(lens):
    layout = plan_views(lens, 160, 120)
    for view, turn in zip(cut_views(compass(lens), lens, layout), layout.fisheye_from_view, strict=True):
        rays = layout.pinhole.rays() @ turn[:3, :3].T
        inside = rays[..., 2] > 0
        assert length(normalised(view - 127.5) - rays)[inside].max() < 0.015


def test_views_of_unequal_scale_a_wrong_pose_and_sky_are_reconciled():
    layout = plan_views(WIDE, 160, 120)
    views = perfect_views(layout)
    for index, scale in enumerate([1.25, 0.8, 2, 0.5]):
        views.depth[index] *= scale
        sky = (views.rays[index] @ layout.fisheye_from_view[index, :3, :3].T)[..., 1] < -0.6
        views.depth[index][sky], views.valid[index] = np.inf, ~sky
    views.poses[2] = views.poses[2] @ from_step(np.array([1, 0, 0, 0, 1.0, 0]))

    lifted = lift_views(views, WIDE, layout)
    np.testing.assert_allclose(lifted.poses[0], POSE, atol=1e-9)
    np.testing.assert_allclose(length(lifted.points[0][lifted.valid[0]]), 3, rtol=5e-3)
    assert not lifted.valid[0][lifted.rays[0][..., 1] < -0.6].any()
    assert lifted.valid[0].mean() > 0.5


def test_a_mixed_sequence_runs_as_one_and_says_how_to_get_tokens():
    oracle = Oracle()
    model = VirtualViews(oracle, load_guide=lambda: pytest.fail("calibrated cameras need no guide"))
    model([compass(FRONT)], lenses=[FRONT], poses=[POSE])
    assert not model.warnings

    lenses, poses = [WIDE, FRONT, MILD], [POSE, np.eye(4), invert(POSE)]
    for _ in range(2):
        prediction = model([compass(lens) for lens in lenses], fisheye=[True, False, True], lenses=lenses, poses=poses)
    assert oracle.shown == [(120, 160)] * 6
    assert prediction.is_fisheye.tolist() == [True, False, True]
    np.testing.assert_allclose(prediction.poses, poses, atol=1e-9)
    for points, valid in zip(prediction.points, prediction.valid, strict=True):
        np.testing.assert_allclose(length(points[valid]), 3, rtol=5e-3)
    (warning,) = model.warnings
    assert "fisheye3r distill BAG --backbone oracle" in warning


def test_the_guide_supplies_type_and_lens_where_there_is_no_calibration():
    prediction = VirtualViews(Oracle(), Guide)([compass(FRONT), compass(MILD)], lenses=[FRONT, None], poses=[POSE] * 2)
    assert prediction.is_fisheye.tolist() == [False, True]
    expected = replace(MILD, distortion=()).rays(*prediction.depth[1].shape)
    np.testing.assert_allclose(prediction.rays[1], expected, atol=1e-4)
