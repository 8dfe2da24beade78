import numpy as np
import pytest

from fisheye3r_ros.geometry.consensus import ground_plane, relative_poses
from fisheye3r_ros.geometry.grids import averaged_down, bilinear, nearest, spread_over
from fisheye3r_ros.geometry.lens import pixel_grid
from fisheye3r_ros.geometry.transforms import adjoint, fit_similarity, from_step, invert, length, to_step, transform


@pytest.fixture(params=range(5))
def rng(request):
    return np.random.default_rng(request.param)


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
    error = to_step(invert(pose) @ relative_poses(points, others)[0][0])
    assert length(error[:3]) < 0.3
    assert np.degrees(length(error[3:])) < 3


def test_the_ground_is_told_from_a_wall_and_a_larger_table(rng):
    flat = rng.uniform(-3, 3, (1500, 3))
    flat[:500, 2], flat[500:1100, 2], flat[1100:, 0] = -1.5, -0.7, 3
    tilt = from_step(np.array([0, 0, 0, 0.3, -0.2, 0]))
    flat[500:1100] = transform(from_step(np.array([0, 0, 0, 0.1, 0, 0])), flat[500:1100])
    normal, height = ground_plane(transform(tilt, flat), np.array([0, 0, 1.0]), 0.03)
    np.testing.assert_allclose([*normal, height], [*tilt[:3, 2], 1.5], atol=0.01)


def test_sampling_follows_the_pixel_convention(rng):
    image, pixels = pixel_grid(400, 640, 640, 400).astype(np.float32), rng.uniform(0, 399, (50, 2))
    np.testing.assert_allclose(bilinear(image, pixels), pixels, atol=0.04)
    np.testing.assert_array_equal(bilinear(image, image), image)
    found = nearest(np.array([[1.0, 2]]), np.array([[319.4, 0], [319.6, 399], [640, 0], [np.nan, 0]]), (640, 400))
    np.testing.assert_array_equal(found, [1, 2, np.nan, np.nan])


@pytest.mark.parametrize("size", [(3840, 2160), (1921, 1080), (500, 282)])
def test_shrinking_keeps_each_pixel_in_its_place(size):
    places = averaged_down(pixel_grid(*size[::-1], 427, 240).astype(np.float32), (427, 240))
    np.testing.assert_allclose(places, pixel_grid(240, 427, 427, 240), atol=0.1)


def test_scattered_values_spread_to_their_own_side(rng):
    pixels = rng.uniform(0, 400, (300, 2))
    field = spread_over(pixels, np.where(pixels[:, 0] < 200, 1.0, 3.0), (400, 400))
    np.testing.assert_allclose(nearest(field, np.array([[40.0, 200], [360, 200]]), (400, 400)), [1, 3], atol=0.05)
