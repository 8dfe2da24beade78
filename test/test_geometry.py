from copy import copy

import numpy as np
import pytest

from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.consensus import ground_normal, relative_poses
from fisheye3r_ros.geometry.grids import bilinear, nearest, spread_over
from fisheye3r_ros.geometry.lens import pixel_grid
from fisheye3r_ros.geometry.transforms import adjoint, fit_similarity, from_step, invert, length, to_step, transform
from fisheye3r_ros.geometry.voxels import VoxelMap


@pytest.fixture(params=range(5))
def rng(request):
    return np.random.default_rng(request.param)


def cloud_of(points, grey=100, camera=0):
    points = np.array(points, np.float32)
    return Cloud(points, np.full((len(points), 3), grey, np.uint8), np.full(len(points), camera, np.uint8))


def test_the_adjoint_moves_a_step_to_the_other_side(rng):
    pose, step = from_step(rng.normal(size=6)), 1e-6 * rng.normal(size=6)
    np.testing.assert_allclose(to_step(pose @ from_step(step) @ invert(pose)), adjoint(pose) @ step, atol=1e-10)


def test_a_similarity_is_recovered_even_from_a_plane(rng):
    pose, points = from_step(rng.normal(size=6)), rng.normal(size=(20, 3)) * (1, 1, 0)
    scale, found = fit_similarity(points, transform(pose, 2.5 * points))
    assert scale == pytest.approx(2.5)
    np.testing.assert_allclose(found, pose, atol=1e-9)


def test_a_relative_pose_survives_wrong_matches_and_another_unit(rng):
    pose, points = from_step(0.5 * rng.normal(size=6)), 4 * rng.normal(size=(200, 3))
    others = 3 * transform(pose, points) * rng.normal(1, 0.05, (200, 1))
    others[:120] = 12 * rng.normal(size=(120, 3))
    error = to_step(invert(pose) @ relative_poses(points, others)[0])
    assert length(error[:3]) < 0.3
    assert np.degrees(length(error[3:])) < 3


def test_the_ground_is_told_from_a_wall_and_a_larger_table(rng):
    flat = rng.uniform(-3, 3, (1500, 3))
    flat[:500, 2], flat[500:1100, 2], flat[1100:, 0] = -1.5, -0.7, 3
    tilt = from_step(np.array([0, 0, 0, 0.3, -0.2, 0]))
    flat[500:1100] = transform(from_step(np.array([0, 0, 0, 0.1, 0, 0])), flat[500:1100])
    np.testing.assert_allclose(
        ground_normal(transform(tilt, flat), np.array([0, 0, 1.0]), 0.03), tilt[:3, 2], atol=0.01
    )


def test_voxels_average_their_points_over_several_clouds():
    voxels = VoxelMap(1.0, 100)
    voxels.add(cloud_of([[0.1, 0.1, 0.1], [0.2, 0.2, 0.2], [-0.5, 0, 0]], grey=30, camera=1))
    before = copy(voxels)
    voxels.add(cloud_of([[0.9, 0.9, 0.9]], grey=120, camera=2))
    voxels.add(Cloud())
    cloud = voxels.cloud()
    np.testing.assert_allclose(cloud.points, [[0.4, 0.4, 0.4], [-0.5, 0, 0]], atol=1e-6)
    assert cloud.colours[:, 0].tolist() == [60, 30]
    assert cloud.cameras.tolist() == [1, 1]
    assert before.cloud().colours[:, 0].tolist() == [30, 30]


def test_a_full_voxel_map_coarsens_and_still_covers_everything(rng):
    voxels = VoxelMap(0.05, 2000)
    for start in range(0, 50, 5):
        voxels.add(cloud_of(rng.uniform((start, 0, 0), (start + 5, 5, 0), (5000, 3))))
        assert len(voxels.cloud()) <= 2000
    assert np.histogram(voxels.cloud().points[:, 0], 10, (0, 50))[0].min() > 50


def test_sampling_follows_the_pixel_convention(rng):
    image, pixels = pixel_grid(400, 640, 640, 400).astype(np.float32), rng.uniform(0, 399, (50, 2))
    np.testing.assert_allclose(bilinear(image, pixels), pixels, atol=0.04)
    np.testing.assert_array_equal(bilinear(image, image), image)
    found = nearest(np.array([[1.0, 2]]), np.array([[319.4, 0], [319.6, 399], [640, 0], [np.nan, 0]]), (640, 400))
    np.testing.assert_array_equal(found, [1, 2, np.nan, np.nan])


def test_scattered_values_spread_to_their_own_side(rng):
    pixels = rng.uniform(0, 400, (300, 2))
    field = spread_over(pixels, np.where(pixels[:, 0] < 200, 1.0, 3.0), (400, 400))
    np.testing.assert_allclose(nearest(field, np.array([[40.0, 200], [360, 200]]), (400, 400)), [1, 3], atol=0.05)
