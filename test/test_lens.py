import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fisheye3r_ros.geometry import lens_unknowns
from fisheye3r_ros.geometry.lens import (
    DoubleSphere,
    Equirectangular,
    ExtendedUnified,
    Fisheye624,
    KannalaBrandt,
    Omni,
    Pinhole,
    as_equidistant,
    as_plumb_bob,
    describe_lens,
    described_lens,
    fit_lens,
    pixel_grid,
)

seeded = settings(derandomize=True, deadline=None, max_examples=40)
FISHEYE = KannalaBrandt(640, 640, 150, 151, 322, 317, (0.02, -0.004, 0.001, -0.0001))
RATIONAL = Pinhole(640, 480, 500, 502, 318, 243, (-0.25, 0.08, 0.001, -0.002, 0.01, 0.05, 0.01, 0.002))
POINTS = np.random.default_rng(0).uniform((-1, -1, 2), (1, 1, 5), (200, 3))


WIDE = [
    Omni(700, 700, 668, 668, 350, 350, (2.21, 0.017, 1.65, 4e-4, 4e-4)),
    DoubleSphere(640, 640, 158, 158, 320, 320, (-0.17, 0.59)),
    ExtendedUnified(640, 640, 191, 191, 320, 320, (0.63, 1.04)),
    Fisheye624(640, 640, 170, 170, 320, 320, (0.02, -0.01, 0, 0, 0, 0, 1e-3, -5e-4, 1e-3, -1e-4, 5e-4, 1e-4)),
]


def ray_at(off_axis, around):
    a, b = np.radians([off_axis, around])
    return np.array([np.sin(a) * np.cos(b), np.sin(a) * np.sin(b), np.cos(a)])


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
    lens, ray = KannalaBrandt(640, 640, 140, 142, 320, 318, (k1, k2)), ray_at(off_axis, around)
    np.testing.assert_allclose(lens.unproject(lens.project(3 * ray)), ray, atol=1e-5)


def wide(kind, *ranges):
    terms = st.tuples(*(st.floats(*bounds) for bounds in ranges))
    return terms.map(lambda distortion: kind(640, 640, 200, 202, 320, 318, distortion))


SLIGHT = (-1e-3, 1e-3)


@pytest.mark.parametrize(
    "lenses",
    [
        wide(Omni, (0.9, 2.3), (-0.01, 0.1), (0, 0.1), SLIGHT, SLIGHT),
        wide(DoubleSphere, (-0.3, 0.5), (0.5, 0.6)),
        wide(ExtendedUnified, (0.5, 0.7), (0.8, 1.3)),
        wide(Fisheye624, (-0.02, 0.05), (0, 0.004), *[(-1e-6, 1e-6)] * 4, *[SLIGHT] * 3, (0, 1e-4), SLIGHT, (0, 1e-4)),
    ],
    ids=["omni", "double_sphere", "eucm", "fisheye624"],
)
@seeded
@given(st.data(), st.floats(0, 105), st.floats(0, 360), st.sampled_from([np.float32, np.float64]))
def test_rays_of_wide_lenses_come_back_also_from_behind(lenses, data, off_axis, around, dtype):
    lens = data.draw(lenses)
    rays = np.array([ray_at(off_axis, around), ray_at(100, around), (0, 0, 1)], dtype)
    np.testing.assert_allclose(lens.unproject(lens.project(3 * rays)), rays, atol=1e-4)


@pytest.mark.parametrize("lens", WIDE, ids=lambda lens: lens.model)
def test_no_ray_lands_on_the_pixel_of_another(lens):
    rays = np.array([ray_at(off_axis, 30) for off_axis in range(181)])
    pixels = lens.project(rays)
    seen = lens.contains(pixels)
    assert seen[:95].all()
    np.testing.assert_allclose(lens.unproject(pixels[seen]), rays[seen], atol=0.02)
    assert lens.is_fisheye
    assert lens.project(ray_at(0.01, 0))[0] - lens.cx == pytest.approx(lens.focal * np.radians(0.01), rel=1e-4)


@pytest.mark.parametrize(
    ("lens", "pixel"),
    [
        # The point (1, 2, 2), which is 3 away, put through each model's published formula by hand.
        (Omni(9, 9, 100, 100, 0, 0, (1, 0.5, 0, 0.1, 0)), (22 + 1.6, 44 + 5.2)),
        (DoubleSphere(9, 9, 100, 100, 0, 0, (1, 0.5)), np.array([100, 200]) / (2.5 + 30**0.5 / 2)),
        (ExtendedUnified(9, 9, 100, 100, 0, 0, (0.75, 2.4)), (100 / 3.5, 200 / 3.5)),
        (Fisheye624(9, 9, 100, 100, 0, 0, (0,) * 6 + (0.1, 0, 0, 0, 0.01, 0)), (47.51730, 81.59366)),
    ],
)
def test_known_pixels(lens, pixel):
    np.testing.assert_allclose(lens.project(np.array([1.0, 2, 2])), pixel, atol=1e-3)


@pytest.mark.parametrize("lens", [*WIDE, FISHEYE, RATIONAL, Equirectangular.whole_sphere(64, 32)])
def test_a_description_gives_the_lens_back(lens):
    assert described_lens(json.loads(json.dumps(describe_lens(lens)))) == lens


def test_a_perspective_lens_that_was_solved_as_a_fisheye_becomes_plumb_bob_and_a_fisheye_does_not():
    true = Pinhole(640, 480, 500, 502, 318, 243, (-0.2, 0.05))
    found = as_plumb_bob(as_equidistant(true))
    assert type(found) is Pinhole
    np.testing.assert_allclose([found.fx, found.fy, *found.distortion], [500, 502, -0.2, 0.05, 0, 0], atol=0.02)
    for fisheye in FISHEYE, KannalaBrandt(640, 480, 300, 300, 320, 240):
        assert as_plumb_bob(fisheye) == fisheye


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
