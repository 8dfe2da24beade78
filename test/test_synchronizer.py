from itertools import pairwise

import numpy as np
import pytest

from fisheye3r_ros.mapping.synchronizer import Synchronizer

MS = 10**6


def feed(synchronizer, arrivals):
    """The instants that (camera, milliseconds) pairs complete."""
    return [group for camera, time in arrivals for group in synchronizer.add(camera, time * MS, (camera, time))]


def test_an_instant_leaves_with_its_last_frame_in_the_order_of_the_cameras():
    synchronizer = Synchronizer("abc", 0.05)
    assert feed(synchronizer, [("c", 104), ("a", 100)]) == []
    assert feed(synchronizer, [("b", 98)]) == [[("a", 100), ("b", 98), ("c", 104)]]


def test_a_missed_frame_does_not_shift_the_pairs_after_it():
    arrivals = [(camera, time) for time in range(0, 200, 33) for camera in "ab" if (camera, time) != ("b", 66)]
    groups = feed(Synchronizer("ab", 0.05), arrivals)
    assert groups == [[("a", t)] if t == 66 else [("a", t), ("b", t)] for t in range(0, 200, 33)]


def test_a_slow_camera_joins_the_nearest_frames_of_a_fast_one():
    arrivals = [("fast", time) for time in range(0, 1000, 30)] + [("slow", 320), ("slow", 700)]
    synchronizer = Synchronizer(["fast", "slow"], 0.05)
    groups = feed(synchronizer, sorted(arrivals, key=lambda arrival: arrival[1])) + synchronizer.flush()
    assert [g for g in groups if len(g) > 1] == [[("fast", 330), ("slow", 320)], [("fast", 690), ("slow", 700)]]


def test_a_dead_camera_delays_the_others_for_a_while_and_may_come_back():
    synchronizer = Synchronizer("ab", 0.01, patience=0.5, give_up=3)
    feed(synchronizer, [("a", 0), ("b", 0)])
    assert feed(synchronizer, [("a", time) for time in range(100, 1001, 100)])[-1] == [("a", 400)]
    assert feed(synchronizer, [("a", time) for time in range(1100, 4001, 100)])[-1] == [("a", 4000)]
    assert feed(synchronizer, [("b", 4000), ("a", 4100), ("b", 4100)]) == [[("a", 4100), ("b", 4100)]]
    assert synchronizer.dropped == {"b": 1}


def test_a_pause_of_all_cameras_is_the_death_of_none():
    arrivals = [(camera, time) for time in (0, 10_000, 20_000) for camera in "ab"]
    assert feed(Synchronizer("ab", 0.01, give_up=3), arrivals) == [arrivals[:2], arrivals[2:4], arrivals[4:]]


def test_a_small_step_back_drops_the_frame_and_a_large_one_starts_afresh():
    synchronizer = Synchronizer("ab", 0.05)
    feed(synchronizer, [("a", 5000), ("b", 5000), ("a", 5200), ("a", 5100), ("a", 5200)])
    assert (synchronizer.dropped, synchronizer.rewinds) == ({"a": 2}, 0)
    assert synchronizer.skew() == {"a": 0, "b": pytest.approx(0.2)}
    assert feed(synchronizer, [("a", 100), ("b", 100)]) == [[("a", 100), ("b", 100)]]
    assert synchronizer.rewinds == 1


@pytest.mark.parametrize("seed", range(60))
def test_whatever_the_rates_delays_and_losses_each_frame_leaves_once_and_in_order(seed):
    rng = np.random.default_rng(seed)
    cameras, tolerance, timetable = "abcd"[: rng.integers(1, 5)], int(rng.choice([0, 10, 50])), []
    for camera in cameras:
        period, delay = rng.choice([16, 33, 100, 1000]), rng.integers(400)
        times = np.arange(rng.integers(2000), rng.integers(2000, 6000), period)
        times = (times + rng.integers(5, size=len(times)))[rng.random(len(times)) > 0.2]
        timetable += [(time + delay, camera, time) for time in times.tolist()]
    arrivals = [arrival[1:] for arrival in sorted(timetable)]
    synchronizer = Synchronizer(cameras, tolerance / 1000)
    prompt, rest = feed(synchronizer, arrivals), synchronizer.flush()
    groups = [dict(group) for group in prompt + rest]
    assert sorted(frame for group in groups for frame in group.items()) == sorted(arrivals)
    assert all(max(group.values()) - min(group.values()) <= tolerance for group in groups)
    assert all(min(earlier.values()) < min(later.values()) for earlier, later in pairwise(groups))
    newest = max(time for _, time in arrivals)
    assert all(newest - time <= 500 + tolerance for group in rest for _, time in group)
