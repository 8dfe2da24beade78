import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fisheye3r_ros.geometry import lens_unknowns
from fisheye3r_ros.geometry.lens import KannalaBrandt, Pinhole, fit_lens, pixel_grid

seeded = settings(derandomize=True, deadline=None, max_examples=40)
FISHEYE = KannalaBrandt(640, 640, 150, 151, 322, 317, (0.02, -0.004, 0.001, -0.0001))
RATIONAL = Pinhole(640, 480, 500, 502, 318, 243, (-0.25, 0.08, 0.001, -0.002, 0.01, 0.05, 0.01, 0.002))
POINTS = np.random.default_rng(0).uniform((-1, -1, 2), (1, 1, 5), (200, 3))


def matrix(lens):
    return np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1.0]])


@pytest.mark.parametrize(("lens", "project"), [(RATIONAL, cv2.projectPoints), (FISHEYE, cv2.fisheye.projectPoints)])
def test_projection_agrees_with_opencv(lens, project):
    theirs = project(POINTS[None], np.zeros(3), np.zeros(3), matrix(lens), np.array(lens.distortion))[0]
    np.testing.assert_allclose(lens.project(POINTS), theirs.reshape(-1, 2), atol=1e-6)


def test_a_ray_behind_the_image_plane_keeps_its_side():
    lens, angle = KannalaBrandt(800, 800, 200, 200, 400, 400), np.radians(110)
    ray, pixel = np.array([np.sin(angle), 0, np.cos(angle)]), np.array([400 + 200 * angle, 400])
    np.testing.assert_allclose(lens.project(ray), pixel, atol=1e-6)
    np.testing.assert_allclose(lens.unproject(pixel), ray, atol=1e-6)


@seeded
@given(st.floats(-0.03, 0.05), st.floats(-0.002, 0.004), st.floats(0, 115), st.floats(0, 360))
def test_fisheye_rays_come_back(k1, k2, off_axis, around):
    lens, (a, b) = KannalaBrandt(640, 640, 140, 142, 320, 318, (k1, k2)), np.radians([off_axis, around])
    ray = np.array([np.sin(a) * np.cos(b), np.sin(a) * np.sin(b), np.cos(a)])
    np.testing.assert_allclose(lens.unproject(lens.project(3 * ray)), ray, atol=1e-5)


@seeded
@given(st.floats(-0.15, 0.2), st.floats(0, 0.1), st.floats(-0.005, 0.005), st.floats(-0.005, 0.005))
def test_pinhole_pixels_come_back(k1, k2, p1, p2):
    lens = Pinhole(640, 480, 500, 502, 318, 243, (k1, k2, p1, p2))
    np.testing.assert_allclose(lens.project(lens.rays(12, 16)), pixel_grid(12, 16, 640, 480), atol=1e-3)


def test_what_a_lens_cannot_see_is_nan():
    folding = Pinhole(640, 480, 500, 500, 320, 240, (-0.3,))  # would bring a ray at 60 degrees back into the image
    assert np.isnan(folding.project(np.array([[0.0, 0, -1], [1.73, 0, 1]]))).all()
    assert np.isnan(KannalaBrandt(640, 640, 100, 100, 320, 320, (-0.1,)).unproject(np.array([0.0, 0]))).all()


def test_a_resized_lens_has_the_same_rays():
    np.testing.assert_allclose(FISHEYE.resized(160, 80).rays(), FISHEYE.rays(80, 160), atol=1e-9)


@pytest.mark.parametrize(
    "lens", [KannalaBrandt(640, 480, 200, 200, 310, 250, (0.03,)), Pinhole(640, 480, 400, 400, 330, 235)]
)
def test_a_lens_is_recovered_from_its_rays(lens):
    found = fit_lens(lens.rays(24, 32), 640, 480, fisheye=lens.is_fisheye)
    assert type(found) is type(lens)
    np.testing.assert_allclose(found.rays(24, 32), lens.rays(24, 32), atol=1e-5)


def test_the_shape_says_what_is_a_fisheye_and_not_the_name_of_the_model():
    assert FISHEYE.is_fisheye
    assert not RATIONAL.is_fisheye
    assert not lens_unknowns.as_kannala_brandt(Pinhole(640, 480, 400, 400, 320, 240)).is_fisheye
    assert not KannalaBrandt(640, 480, 900, 900, 320, 240).is_fisheye


def test_kannala_brandt_follows_a_pinhole():
    pinhole = Pinhole(640, 480, 400, 400, 320, 240)
    pixels = lens_unknowns.as_kannala_brandt(pinhole).project(pinhole.rays(12, 16))
    np.testing.assert_allclose(pixels, pixel_grid(12, 16, 640, 480), atol=0.3)
