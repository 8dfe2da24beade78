"""What the live node asks of its machine, and what goes on while a map is saved."""

import os
import threading

import pytest

from fisheye3r_ros.nodes.pace import BURST, PERIOD, Pace

MILLISECOND = 10**6


@pytest.mark.parametrize(("seconds_a_keyframe", "expected"), [(0.01, 7), (0.2, 2), (0.5, 1), (30, 1)])
def test_the_network_sees_as_many_keyframes_as_fit_into_a_period(seconds_a_keyframe, expected):
    pace = Pace(window=8, cameras=3)
    for _ in range(10):
        seen = min(pace.seen, 7)
        pace.note_window(range(7), 0.2 + seen * seconds_a_keyframe)
    assert seen == expected


def test_a_window_is_due_a_period_after_the_last_keyframe_that_was_mapped():
    pace = Pace(window=4, cameras=3)
    assert pace.is_due(0)
    pace.note_window([100, 200], 0.1)
    pace.note_window([], 0.1)
    assert [pace.is_due(200 + PERIOD + late) for late in (0, 1)] == [False, True]


@pytest.mark.parametrize(("gap", "expected"), [(100, BURST), (33, 1)])
def test_a_burst_is_tracked_whole_only_if_there_is_time_to_catch_up(gap, expected):
    pace = Pace(window=4, cameras=3)
    for _ in range(50):
        pace.note_instant(0.04)
    assert pace.worth_tracking([number * gap * MILLISECOND for number in range(3)]) == expected


@pytest.mark.parametrize(("waiting", "expected"), [(44, 100), (48, 50), (52, 13)])
def test_frames_are_thinned_only_once_the_waiting_keyframes_fill_their_memory(waiting, expected):
    pace = Pace(window=4, cameras=3)
    assert sum(pace.admits(number * 100 * MILLISECOND, waiting) for number in range(100)) == expected


def test_a_new_map_gets_poses_while_the_old_one_is_still_being_saved():
    rclpy = pytest.importorskip("rclpy", reason="needs ROS 2")
    from mapper_support import DRIVE, make_mapper
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.lifecycle import LifecycleNode

    from fisheye3r_ros.config import NodeConfig
    from fisheye3r_ros.formats.shots import Shot
    from fisheye3r_ros.nodes.attachment import Attachment
    from fisheye3r_ros.nodes.map_topics import MapTopics
    from fisheye3r_ros.nodes.odometry import Moment
    from fisheye3r_ros.nodes.pipeline import Pipeline
    from fisheye3r_ros.nodes.poses import PoseOutput
    from fisheye3r_ros.nodes.process import local_domain

    os.environ.update(local_domain())
    (context := rclpy.Context()).init()
    node, executor = LifecycleNode("pace", context=context), SingleThreadedExecutor(context=context)
    executor.add_node(node)
    config, view = NodeConfig(), DRIVE.views[0]
    attachment = Attachment(config)
    attachment.frames = {view.camera: "optical"}
    poses, topics = PoseOutput(node, config, attachment), MapTopics(node, config, [view.camera], attachment, ())
    pipeline = Pipeline(node, old := make_mapper(DRIVE, calibrated=True), poses, topics, window=4, lossless=False)
    moment, may_end, saved = Moment([Shot(view.camera, view.stamp, view.image)], None), threading.Event(), []
    try:
        pipeline.offer([moment])
        pipeline.put_away(lambda: may_end.wait() and len(old.path(view.camera)), saved.append)
        pipeline.restart(make_mapper(DRIVE, calibrated=True))
        pipeline.offer([moment])
        for _ in range(180):
            executor.spin_once(timeout_sec=0 if poses.body else 1)
        assert poses.body == "optical"
        assert not saved
    finally:
        may_end.set()
        pipeline.close()
        executor.shutdown()
        node.destroy_node()
        context.shutdown()
    assert saved[0].result() == 1  # the instant that was being tracked is in the old map
