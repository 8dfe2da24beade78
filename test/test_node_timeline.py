"""What counts as a jump of the clock, with stamps in seconds."""

import numpy as np
import pytest

from fisheye3r_ros.formats.shots import Shot
from fisheye3r_ros.nodes.timeline import KEPT, Timeline


class Cameras:
    def __init__(self, *sending):
        self.events, self.sending, self.strays = [], list(sending), 0
        self.timeline = Timeline(
            lambda shot: self.events.append((shot.camera, round(shot.stamp / 1e9, 3))),
            lambda: self.events.append("rewind"),
            lambda: self.sending,
        )

    def send(self, *frames):
        for camera, seconds in frames:
            self.strays += self.timeline.add(Shot(camera, round(seconds * 1e9), list))
        return self.events


def both(*seconds):
    return [(camera, second) for second in seconds for camera in "ab"]


@pytest.mark.parametrize("strays", [[1], [5000], [1, 5000], [5000, 1]])
def test_stray_stamps_cost_only_their_frames(strays):
    cameras = Cameras("a")
    assert cameras.send(*[("a", second) for second in (100, *strays, 100.1)]) == [("a", 100), ("a", 100.1)]
    assert cameras.strays == len(strays)


def test_a_rewind_waits_for_a_camera_that_is_still_on_the_old_lap():
    events = Cameras("a", "b").send(*both(100), ("a", 95), ("a", 95.1), ("b", 100.1), ("b", 95), ("b", 95.1))
    assert events == [*both(100), ("b", 100.1), "rewind", *both(95, 95.1)]


def test_a_rewind_does_not_wait_for_a_camera_that_has_died():
    cameras = Cameras("a", "b")
    assert cameras.send(*both(100), ("a", 50), ("a", 51)) == both(100)
    cameras.sending.remove("b")
    cameras.timeline.settle()
    assert cameras.send(("b", 52)) == [*both(100), "rewind", ("a", 50), ("a", 51), ("b", 52)]


@pytest.mark.parametrize("other_clock", [-90, 10**6])
def test_a_camera_that_comes_back_on_another_clock_does_not_stop_the_others(other_clock):
    cameras, seconds = Cameras("a", "b"), range(101, 101 + KEPT)
    cameras.send(*both(100), *[frame for second in seconds for frame in [("a", second), ("b", second + other_clock)]])
    assert cameras.events == both(100) + [("a", second) for second in seconds]
    assert [cameras.timeline.is_astray(camera) for camera in "ab"] == [False, True]


@pytest.mark.parametrize("sending", ["ab", ""])
def test_a_long_pause_loses_nothing(sending):
    assert Cameras(*sending).send(*both(100, 400, 400.1, 400.2)) == both(100, 400, 400.1, 400.2)


@pytest.mark.parametrize("seed", range(20))
def test_cameras_at_any_rates_and_delays_rewind_once_a_lap_and_lose_no_frame(seed):
    random, length = np.random.default_rng(seed), 6
    arrivals = []
    for camera in "abc":
        stamps, delay = 100 + np.arange(0, length, 1 / random.uniform(4, 30)), random.uniform(0, 0.3)
        arrivals += [(lap * length + stamp + delay, camera, round(stamp, 3)) for lap in range(3) for stamp in stamps]
    events = Cameras(*"abc").send(*[frame[1:] for frame in sorted(arrivals)])
    assert events.count("rewind") == 2
    assert sorted(event for event in events if event != "rewind") == sorted(frame[1:] for frame in arrivals)
