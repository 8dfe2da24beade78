"""Stretches, clocks and odometry in bags."""

import numpy as np
import pytest
from recordings import SECOND, flat, link, odometry, raw_image, tf, write_bag

from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.bag import Bag
from fisheye3r_ros.formats.recording import open_recording
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL
from fisheye3r_ros.jobs.instants import read_instants

MS = 10**6
BEGIN = 1000 * SECOND


def camera(name, times, *, clock=0, delay=30, pace=1):
    """Frames taken at these milliseconds, stamped `clock` ms wrong and recorded `delay` ms later."""
    for time in times:
        image = raw_image(flat(time // 100 % 256), stamp=BEGIN + (time + clock) * MS, frame=name)
        yield f"/{name}/image_raw", BEGIN + int((time * pace + delay) * MS), image


def bag(tmp_path, *streams, storage="mcap"):
    return write_bag(tmp_path / "bag", sorted((r for s in streams for r in s), key=lambda r: r[1]), storage)


def read(path, after=None, start=0.0, duration=None, **settings):
    with open_recording(path, InputConfig(**settings), start=start, duration=duration) as recording:
        return list(read_instants(recording, 0.02, after=after)), recording


def times(instants):
    return [{frame.camera: (frame.stamp - BEGIN) // MS for frame in instant.frames} for instant in instants]


@pytest.mark.parametrize("pace", [1, 0.25, 3])  # a simulation need not keep up with the recorder's clock
@pytest.mark.parametrize("storage", ["mcap", "sqlite3", "ros1"])
def test_a_stretch_is_sought_and_not_read_up_to(tmp_path, monkeypatch, storage, pace):
    path = bag(tmp_path, *(camera(name, range(0, 100_000, 250), pace=pace) for name in "ab"), storage=storage)
    messages, seen = Bag.messages, []
    monkeypatch.setattr(Bag, "messages", lambda *args: (seen.append(1) or m for m in messages(*args)))
    instants, recording = read(path, start=80, duration=2)
    assert times(instants) == [{"a": time, "b": time} for time in range(80_000, 82_000, 250)]
    assert len(seen) < 130
    assert recording.warnings == []
    assert pace != 1 or recording.count == 16


@pytest.mark.parametrize("seed", range(6))
def test_going_on_from_a_stamp_gives_the_rest_of_the_same_instants(tmp_path, seed):
    rng = np.random.default_rng(seed)
    timetables = {
        name: range(rng.integers(3000), rng.integers(6000, 12_000), rng.choice([50, 100, 333])) for name in "abc"
    }
    path = bag(tmp_path, *(camera(name, own, delay=rng.integers(900)) for name, own in timetables.items()))
    whole, recording = read(path)
    for name, own in timetables.items():  # whatever their rates, and however late they come or early they die
        assert [instant[name] for instant in times(whole) if name in instant] == list(own)
    assert recording.warnings == []
    reached = rng.integers(len(whole))
    assert times(read(path, after=whole[reached].stamp)[0]) == times(whole[reached + 1 :])


@pytest.mark.parametrize(
    ("stretch", "message"),
    [
        ({"start": 9}, r"past the end of the recording, 0.9 s"),
        ({"start": -1}, "zero or more"),
        ({"duration": 0}, "more"),
    ],
)
def test_a_stretch_that_is_not_there(tmp_path, stretch, message):
    with pytest.raises(Fisheye3RError, match=message):
        read(bag(tmp_path, camera("a", range(0, 1000, 100))), **stretch)


@pytest.mark.parametrize(("clock", "offset"), [(150, "b=-0.15"), (-900_000, "/b/image_raw = 900")])
def test_an_offset_brings_two_clocks_together(tmp_path, clock, offset):
    path = bag(tmp_path, camera("a", range(0, 500, 100)), camera("b", range(0, 500, 100), clock=clock))
    assert times(read(path, time_offsets=(offset,))[0]) == [{"a": time, "b": time} for time in range(0, 500, 100)]
    assert len(read(path, time_offsets=("b=1",), image_topics=("a",))[0]) == 5  # a whole robot's settings still hold


@pytest.mark.parametrize("entry", ["c=1", "0.1", "a=", "a=150ms", "a=nan", "a=1e99"])
def test_a_mistaken_offset_is_named(tmp_path, entry):
    with pytest.raises(Fisheye3RError, match="time_offsets: '"):
        read(bag(tmp_path, camera("a", [0])), time_offsets=(entry,))


@pytest.mark.parametrize("place", [0, 4])
@pytest.mark.parametrize("wrong", [-500_000, 60_000, 10**9])
def test_one_wild_stamp_costs_one_frame(tmp_path, place, wrong):
    kept = [time for time in range(0, 1000, 100) if time != 100 * place]
    instants, recording = read(bag(tmp_path, camera("a", kept), camera("a", [100 * place], clock=wrong)), duration=5)
    assert times(instants) == [{"a": time} for time in kept]
    assert "far off" in recording.warnings[0]


def test_frames_that_the_recorder_got_late_are_kept_and_one_out_of_order_is_dropped(tmp_path):
    stalled = camera("a", [200], delay=1500), camera("a", [300], delay=1401), camera("a", [250], delay=1460)
    instants, recording = read(bag(tmp_path, camera("a", [0, 100, 2000, 2100]), *stalled))
    assert times(instants) == [{"a": time} for time in (0, 100, 200, 300, 2000, 2100)]
    assert "1 frames of a that were repeated, out of order" in recording.warnings[0]


def test_a_recording_of_a_looping_bag_is_mapped_for_one_lap(tmp_path):
    lap = range(0, 3000, 500)
    instants, recording = read(bag(tmp_path, camera("a", lap), camera("a", lap, delay=3030)))
    assert times(instants) == [{"a": time} for time in lap]
    assert "jumps back to 1000.000 s" in recording.warnings[0]


def test_a_camera_that_comes_late_in_a_slow_simulation_shares_its_clock(tmp_path):
    path = bag(tmp_path, camera("a", range(0, 21_000, 250), pace=2), camera("b", range(20_000, 21_000, 250), pace=2))
    assert times(read(path)[0])[-4:] == [{"a": time, "b": time} for time in range(20_000, 21_000, 250)]


def test_stamps_that_stand_still_are_refused(tmp_path):
    with pytest.raises(Fisheye3RError, match=r"do not advance.*use_arrival_time"):
        read(bag(tmp_path, camera("a", [0] * 9)))


def wheels(topic, parent="odom", child="base_link", times=range(-70, 3000, 70), delay=200):
    """1 m/s along x while turning 10 degrees a second."""
    for time in times:
        stamp, motion = BEGIN + time * MS, (parent, child, (time / 1000, 0, 0), time / 100)
        yield topic, stamp + delay * MS, tf(link(*motion, stamp)) if topic == "/tf" else odometry(*motion, stamp)


def mounted(base="base_link"):
    return [("/tf_static", BEGIN, tf(link(base, "a", (0, 0, 1))))]


FRAMES = range(0, 2000, 100)


@pytest.mark.parametrize(
    ("streams", "setting"),
    [
        ([mounted(), wheels("/tf")], ""),
        ([wheels("/tf", "robot/odom")], ""),
        ([mounted(), wheels("/tf"), wheels("/tf", "map", "odom")], ""),
        ([mounted(), wheels("/tf", "world")], ""),
        ([mounted(), wheels("/wheels"), wheels("/tf", times=[0])], "wheels"),
    ],
)
def test_odometry_is_interpolated_to_each_instant(tmp_path, streams, setting):
    instants, recording = read(bag(tmp_path, camera("a", FRAMES), *streams), odometry=setting)
    assert recording.warnings == []
    for instant, time in zip(instants[3:], FRAMES[3:], strict=True):
        np.testing.assert_allclose(instant.odometry[:3, 3], (time / 1000, 0, 0), atol=1e-9)
        assert instant.odometry[1, 0] == pytest.approx(np.sin(np.radians(time / 100)))


def test_odometry_follows_the_base_that_the_mounts_are_on(tmp_path):
    instants, recording = read(bag(tmp_path, camera("a", FRAMES), mounted("imu"), wheels("/tf", child="imu")))
    np.testing.assert_allclose(recording.mounts["a"], BODY_FROM_OPTICAL, atol=1e-9)
    np.testing.assert_allclose(
        (instants[10].odometry @ recording.mounts["a"])[:3, 2:], [[0, 1], [0, 0], [1, 1]], atol=1e-9
    )


@pytest.mark.parametrize(
    ("streams", "setting", "warning"),
    [
        ([mounted(), wheels("/tf")], "none", None),
        ([mounted(), wheels("/tf", "map")], "", None),
        ([mounted("gimbal"), wheels("/tf", "base_link", "gimbal")], "", None),
        ([mounted(), wheels("/tf", times=[-300, 2500])], "", "never surround"),
        ([mounted(), wheels("/wheels", child="trailer")], "/wheels", "does not join 'trailer'"),
    ],
)
def test_what_is_no_odometry_of_the_rig_is_not_taken_for_it(tmp_path, streams, setting, warning):
    instants, recording = read(bag(tmp_path, camera("a", FRAMES), *streams), odometry=setting)
    assert [instant.odometry for instant in instants] == [None] * len(FRAMES)
    assert [warning in text for text in recording.warnings] == [True] * bool(warning)


def test_a_missing_odometry_topic_lists_those_there_are(tmp_path):
    with pytest.raises(Fisheye3RError, match=r"no Odometry on '/odom'.*/wheels"):
        read(bag(tmp_path, camera("a", [0]), wheels("/wheels")), odometry="/odom")
