"""Each metric on cases that can be worked out on paper."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fisheye3r_ros.geometry import metrics
from fisheye3r_ros.geometry.lens import KannalaBrandt, Pinhole
from fisheye3r_ros.geometry.transforms import compose, from_step, stretched, transform


def pose(x=0, y=0, z=0, roll=0):
    return compose(Rotation.from_euler("z", roll, degrees=True).as_matrix(), np.array([x, y, z], float))


def test_auc_is_the_area_under_the_share_of_errors_below_each_threshold():
    # A quarter of them from 0 on, half from 6 on, and three quarters from 15 on.
    assert metrics.auc(np.array([0, 6, 15, 90]), 30) == pytest.approx((6 * 0.25 + 9 * 0.5 + 15 * 0.75) / 30)
    assert metrics.auc(np.array([0, np.nan, np.inf]), 30) == pytest.approx(1 / 3)


def test_pose_auc_takes_the_larger_of_the_two_errors():
    true = np.array([pose(), pose(z=1)])
    errors = metrics.pair_errors(np.array([pose(), pose(z=5, roll=12)]), true)
    np.testing.assert_allclose(errors, [[12, 0], [12, 0]], atol=1e-9)
    assert metrics.pose_auc(errors) == pytest.approx(0.6)

    aside = metrics.pair_errors(np.array([pose(), pose(x=np.tan(np.radians(21)), z=1, roll=12)]), true)
    np.testing.assert_allclose(aside, [[12, 21], [12, 21]])
    assert metrics.pose_auc(aside) == pytest.approx(0.3)


def test_one_wrong_pose_of_three_spoils_four_pairs_of_six():
    true = np.array([pose(z=z) for z in range(3)])
    assert metrics.pose_auc(metrics.pair_errors(np.array([*true[:2], pose(z=2, roll=40)]), true)) == pytest.approx(
        1 / 3
    )


@pytest.mark.parametrize(("z", "least", "error"), [(-1, 0, 180), (0, 0, 90), (-1, 0.02, 0)])
def test_going_backward_or_nowhere_is_wrong_unless_the_camera_hardly_moved(z, least, error):
    errors = metrics.pair_errors(np.array([pose(), pose(z=z)]), np.array([pose(), pose(z=0.01)]), least)
    np.testing.assert_allclose(errors[:, 1], error)


def test_abs_rel_after_the_median_scale():
    # The ratios are 1, 2, 2, 2 and 5, so the errors are 0.5, 0, 0, 0 and 1.5.
    depth, true = np.array([1, 4, 6, 8, 50, 7, np.nan]), np.array([1, 2, 3, 4, 10, np.nan, 1])
    assert metrics.abs_rel(depth, true) == pytest.approx((0.4, 2))
    assert np.isnan(metrics.abs_rel(depth[-2:], true[-2:])).all()


def test_chamfer_is_the_mean_of_both_directions():
    points, true = np.array([[0, 0, 1.0], [0, 0, 3]]), np.array([[0, 0, 0.0], [0, 4, 6], [0, 0, 3]])
    assert metrics.chamfer(points, true) == pytest.approx(((1 + 0) / 2 + (1 + 5 + 0) / 3) / 2)


@pytest.mark.parametrize("seed", range(5))
def test_no_metric_depends_on_the_frame_or_the_scale(seed):
    rng = np.random.default_rng(seed)
    poses, points, moved = from_step(rng.normal(size=(5, 6))), rng.normal(size=(50, 3)), from_step(rng.normal(size=6))
    assert metrics.pose_auc(metrics.pair_errors(moved @ stretched(poses, 3), poses)) == pytest.approx(1)
    elsewhere = transform(moved, 3 * points)
    elsewhere[0] = np.nan
    np.testing.assert_allclose(metrics.aligned(elsewhere, points), points[1:], atol=1e-9)


def test_field_of_view_of_a_pinhole_and_of_a_fisheye_past_180_degrees():
    pinhole = Pinhole(201, 101, 100, 100, 100, 50)
    fields = metrics.field_of_view(pinhole.rays(), np.ones((101, 201), bool))
    np.testing.assert_allclose(fields, [90, 2 * np.degrees(np.arctan(0.5))])

    rays = KannalaBrandt(301, 121, np.degrees(1), np.degrees(1), 150, 60).rays()  # a degree to a pixel
    circle = rays[..., 2] > np.cos(np.radians(110.5))
    np.testing.assert_allclose(metrics.field_of_view(rays, circle), [220, 120])
    assert np.isnan(metrics.field_of_view(rays, circle & False)).all()


def test_field_auc():
    assert metrics.field_auc(np.array([188, 125, 60]), np.array([190, 120, 90])) == pytest.approx((0.8 + 0.5 + 0) / 3)
