"""Tracks, and the keyframes that the tracker picks on a picture that slides by."""

import cv2
import numpy as np

from fisheye3r_ros.mapping.cameras import Picture
from fisheye3r_ros.mapping.tracker import Tracker
from fisheye3r_ros.mapping.tracks import Corners, Matches, Shot, in_both, kept

TICK = 10**8
WALL = cv2.resize(np.random.default_rng(0).integers(256, size=(30, 120), dtype=np.uint8), (960, 240))


def matches(host, index):
    return Matches(host, "a", 1, np.array(index), host.pixels[index] + 0.5)


def test_landmarks_in_both_are_found_though_linking_has_named_their_host_twice():
    host, other = (Corners("a", 0, np.arange(10.0).reshape(5, 2) + offset) for offset in (0, 100))
    earlier = [matches(host, [0, 1, 2]), matches(other, [0]), matches(host, [4])]
    before, after = in_both(earlier, [matches(other, [0, 1]), matches(host, [1, 2, 3, 4])])
    assert before[:, 0].tolist() == after[:, 0].tolist() == [2.5, 4.5, 8.5, 100.5]
    assert in_both([], earlier)[0].shape == (0, 2)
    assert [m.index.tolist() for m in kept(earlier, np.array([1, 0, 1, 0, 1], bool))] == [[0, 2], [4]]


def keyframes(tracker, instants, speed):
    chosen = []
    for number in range(instants):
        grey = WALL[:, speed * number :][:, :320].copy()
        shot = Shot((number + 1) * TICK, {"a": (number + 1) * TICK}, [])
        tracker.track(shot, {"a": Picture(np.dstack([grey] * 3), grey, np.ones((8, 8), np.uint8))}, hurried=True)
        assert number == 0 or sum(map(len, shot.matches)) > 100
        assert not chosen or shot.survival > 0.9  # so no descriptors are asked, however far the last keyframe is
        chosen += [number] * shot.keyframe
    return chosen


def test_keyframes_grow_rarer_while_the_back_end_is_behind_and_the_tracks_go_on():
    # A twentieth of the diagonal is 20 pixels, and no window is ever answered.
    pixels = 3 * np.diff(keyframes(Tracker(window=4), 76, speed=3))
    np.testing.assert_allclose(pixels, np.add([20, 20, 25, 30, 35, 35, 35], 1.5), atol=1.5)


def test_a_rig_that_stands_still_gets_keyframes_at_the_interval_until_a_window_is_full():
    assert keyframes(Tracker(window=4, interval=2 * TICK), 12, speed=0) == [0, 3, 6]


def test_given_time_the_camera_that_moves_fastest_picks_the_keyframes():
    scene = cv2.GaussianBlur(np.random.default_rng(0).integers(256, size=(240, 400), dtype=np.uint8), (0, 0), 1.5)

    def is_keyframe(tracker, step, hurried):
        shifts = {"a": 0, "b": 0, "side": 3 * step}
        greys = {name: np.ascontiguousarray(scene[:, shift : shift + 320]) for name, shift in shifts.items()}
        pictures = {name: Picture(np.dstack([x] * 3), x, np.ones((8, 8), np.uint8)) for name, x in greys.items()}
        tracker.track(shot := Shot(step + 1, dict.fromkeys(shifts, step + 1), []), pictures, hurried)
        return shot.keyframe

    for hurried, expected in ((True, [0]), (False, [0, 7])):
        tracker = Tracker(window=4)
        tracker.estimate.mounts = dict.fromkeys(["a", "b", "side"], np.eye(4))
        assert [step for step in range(9) if is_keyframe(tracker, step, hurried)] == expected
