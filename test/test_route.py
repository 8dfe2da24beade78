"""The pose graph, on made-up laps that drift in heading and in scale."""

import numpy as np
import pytest

from fisheye3r_ros.geometry.transforms import from_step, invert, length, stretched
from fisheye3r_ros.mapping.route import DRIFT, Route, Tie

STEPS = 120
STEP = from_step(np.array([1, 0, 0, 0, 0, 2 * np.pi / STEPS]))
TRUTH = np.array([np.linalg.matrix_power(STEP, count) for count in range(STEPS)])


def drifted(seed, growth, first=0):
    rng, route, pose = np.random.default_rng(seed), Route(), np.eye(4)
    bias = rng.normal(0, 0.001, 3)
    for count in range(STEPS):
        route.add(first + count, pose, 10 * growth**count, support=200)
        pose = pose @ stretched(STEP, growth**count) @ from_step(np.r_[0, 0, 0, bias * (0.2, 0.2, 1)])
    return route


def worst_error(route):
    return length(np.array([stop.pose for stop in route.stops.values()])[:, :3, 3] - TRUTH[:, :3, 3]).max()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("growth", [1, 1.005, 0.995])
def test_closing_a_lap_takes_out_the_drift_of_heading_and_scale(seed, growth):
    route = drifted(seed, growth)
    before = worst_error(route)
    route.move(route.relaxed(growth == 1, Tie(0, STEPS - 1, DRIFT / 4, TRUTH[-1], growth ** (1 - STEPS))))
    assert worst_error(route) < before / 3
    np.testing.assert_allclose(route.stops[STEPS - 1].pose, TRUTH[-1], atol=0.03)
    np.testing.assert_allclose([stop.reach for stop in route.stops.values()], 10, rtol=0.01)


def test_a_gap_in_position_is_not_closed_by_stretching_the_route():
    """Loose scales take up what heading and position should, and bend a long drive by tens of metres."""
    route = Route()
    for count in range(11):
        route.add(count, from_step(np.array([count, 0, 0, 0, 0, 0.0])), 10, support=200)
    route.move(route.relaxed(False, Tie(0, 10, DRIFT / 100, from_step(np.array([10.1, 0, 0, 0, 0, 0])))))
    assert route.stops[10].pose[0, 3] == pytest.approx(10.1, abs=0.001)
    assert route.stops[10].reach == pytest.approx(10, rel=0.001)
    assert route.stops[5].reach == pytest.approx(10, rel=0.007)


def test_only_a_route_that_comes_back_can_close_a_loop():
    route = drifted(0, 1)
    assert [route.doubles_back(0, end) for end in (10, 30, 110)] == [False, False, True]


def test_a_loaded_map_holds_its_place_and_the_new_keyframes_give_way():
    route = drifted(0, 1, first=-STEPS // 2)
    moves = route.relaxed(True, Tie(-STEPS // 2, STEPS // 2 - 1, DRIFT / 4, TRUTH[-1]))
    assert set(moves) == set(range(STEPS // 2))
    np.testing.assert_allclose(moves[STEPS // 2 - 1][0], TRUTH[-1], atol=0.05)


def test_a_poorly_tracked_step_takes_most_of_a_correction():
    route, slip = Route(), from_step(np.array([0, 0, 0, 0, 0, 0.1]))
    for count, pose in enumerate(TRUTH[:8]):
        slipped = TRUTH[4] @ slip @ invert(TRUTH[4]) @ pose if count >= 4 else pose
        route.add(count, slipped, 10, support=10 if count == 4 else 200)
    route.move(route.relaxed(True, Tie(0, 7, DRIFT / 100, TRUTH[7])))
    poses = np.array([stop.pose for stop in route.stops.values()])
    np.testing.assert_allclose(poses, TRUTH[:8], atol=0.03)


def test_the_way_between_two_stops_takes_a_closed_loop():
    route = drifted(0, 1)
    assert route.way(0, STEPS - 3)[0] == pytest.approx(STEPS - 3)
    route.ties.append(Tie(0, STEPS - 1, DRIFT, TRUTH[-1]))
    assert route.way(0, STEPS - 3)[0] == pytest.approx(3)
