"""The figures of `fisheye3r bench node`, from arrivals that are made up."""

from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2")

from fisheye3r_ros.geometry.transforms import from_step, stretched
from fisheye3r_ros.nodes.stopwatch import scores

SECOND = 10**9


def test_missing_and_late_poses_and_a_gap_in_the_clouds_are_counted():
    stamps = [number * SECOND // 10 for number in range(101)]
    route = from_step(np.outer(np.arange(101), [0.1, 0, 0, 0, 0, 0]))
    wobble = from_step(np.outer((-1) ** np.arange(101), [0, 0.05, 0, 0, 0, 0]))
    elsewhere = from_step(np.array([5, 6, 7, 0.1, 0.2, 0.3])) @ stretched(route @ wobble, 3)
    poses = {stamp: (stamp + SECOND // 25, pose) for stamp, pose in zip(stamps[1:], elsewhere[1:], strict=True)}
    for stamp in stamps[1:11]:
        poses[stamp] = stamp + 2 * SECOND, poses[stamp][1]
    viewer = SimpleNamespace(poses=poses, clouds=[at * SECOND for at in (-1, 1, 2, 6, 7, 8, 11)], maps=[])
    assert scores(viewer, SimpleNamespace(route=route, mounts=np.eye(4)[None]), stamps) == pytest.approx(
        {
            "tf_percent": 100 * 90 / 101,
            "latency_median_ms": 40,
            "latency_p95_ms": 2000,
            "ate_percent": 0.5,
            "clouds_per_s": 0.5,
            "cloud_longest_gap_s": 4,
            "maps_per_s": 0,
            "map_longest_gap_s": 10,
        },
        rel=0.001,
    )
