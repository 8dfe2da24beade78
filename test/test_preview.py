import numpy as np
import pytest
from recordings import flat

from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, compose
from fisheye3r_ros.jobs.cloud_view import CloudView, path_colour
from fisheye3r_ros.jobs.preview import WIDTH, render_preview

RED, GREEN, BLUE = np.eye(3, dtype=np.uint8) * 255
ROUTE = compose(np.tile(np.eye(3), (9, 1, 1)), np.linspace((1, 0, 1), (9, 0, 1), 9)) @ BODY_FROM_OPTICAL


def sheet(colour, low, high):
    points = np.random.default_rng(0).uniform(low, high, (8000, 3)).astype(np.float32)
    return Cloud(points, np.tile(colour, (len(points), 1)), np.zeros(len(points), np.uint8))


def where(picture, colour):
    """Rows and columns."""
    return np.argwhere(np.abs(picture.astype(int) - colour).max(-1) < 60)


@pytest.fixture(scope="module")
def room():
    """A floor that is red on the left and green on the right, under a blue ceiling."""
    parts = sheet(RED, (0, 0, 0), (10, 2, 0)), sheet(GREEN, (0, -2, 0), (10, 0, 0)), sheet(BLUE, (0, -2, 3), (10, 2, 3))
    return CloudView(Cloud.joined(parts), [ROUTE])


def test_the_plan_is_to_scale_not_mirrored_and_has_no_ceiling(room):
    picture, pixel_size = room.plan(200, 400)
    red, green, route = (where(picture, colour) for colour in (RED, GREEN, path_colour(0)))
    assert len(where(picture, BLUE)) == 0
    assert red[:, 1].mean() < route[:, 1].mean() < green[:, 1].mean()
    assert np.ptp(route[:, 0]) * pixel_size == pytest.approx(8, rel=0.05)
    assert (len(red) + len(green)) * pixel_size**2 == pytest.approx(40, rel=0.15)


def test_the_oblique_view_looks_the_cameras_way_and_is_well_filled(room):
    picture = room.oblique(480, 300)
    red, green = where(picture, RED), where(picture, GREEN)
    assert red[:, 1].mean() < green[:, 1].mean()
    assert len(red) + len(green) > 0.25 * 480 * 300


@pytest.mark.parametrize("points", [0, 1, 3, 500])
def test_a_map_of_any_size_has_a_preview_with_its_inputs(points):
    views = [("caméra", flat(GREEN, (40, 30)), np.full((3, 4), np.nan)), ("strip", flat(0, (900, 2)), None)] * 2
    picture = render_preview("map", sheet(RED, (2, -1, 0), (3, 1, 0))[:points], {"a": ROUTE[:1]}, views, metric=True)
    assert picture.shape[1:] == (WIDTH, 3)
    assert len(where(picture, GREEN)) > 0
