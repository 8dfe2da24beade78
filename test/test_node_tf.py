"""The rules by which the map joins a robot's TF tree, on poses worked by hand."""

from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2")

from nav_msgs.msg import Odometry, Path
from node_support import probing
from rclpy.lifecycle import LifecycleNode

from fisheye3r_ros.config import NodeConfig
from fisheye3r_ros.formats.messages import stamp_of
from fisheye3r_ros.formats.tf_tree import pose_of
from fisheye3r_ros.geometry.transforms import from_step
from fisheye3r_ros.mapping.results import Placement
from fisheye3r_ros.nodes.attachment import Attachment
from fisheye3r_ros.nodes.messages import transform_message
from fisheye3r_ros.nodes.poses import PoseOutput


def at(x, y=0, yaw=0):
    return from_step(np.array([x, y, 0, 0, 0, np.radians(yaw)]))


def link(parent, child, seconds, pose):
    return [transform_message(parent, child, round(seconds * 1e9), pose)]


def seen(camera, seconds, pose):
    return Placement(camera, round(seconds * 1e9), pose)


def told(links):
    """Each link as (parent, child, seconds, x, y)."""
    return [
        (m.header.frame_id, m.child_frame_id, round(stamp_of(m) / 1e9, 6), *pose_of(m)[:2, 3].round(6)) for m in links
    ]


def robot(metric=True, odometry=True, **settings):
    """Cameras one metre to each side of a base that odometry has at x = 0 at 1 s and at x = 2 at 3 s."""
    attachment = Attachment(NodeConfig(**settings))
    attachment.frames, attachment.metric = {"left": "left_lens", "right": "right_lens"}, metric
    attachment.hear(link("base_link", "left_lens", 0, at(0, 1)) + link("/base_link", "right_lens", 0, at(0, -1)), True)
    if odometry:
        attachment.hear(link("odom", "base_link", 1, at(0)) + link("odom", "base_link", 3, at(2)), False)
    return attachment


def test_a_rig_gets_one_link_for_each_stamp():
    placements = [seen("left", 2, at(5, 1)), seen("right", 2, at(5, -1)), seen("right", 2.01, at(4, 1, yaw=90))]
    attachment = robot(odometry=False)
    assert told(attachment.place(placements)) == [("map", "base_link", 2, 5, 0), ("map", "base_link", 2.01, 3, 1)]
    assert attachment.repeat(3 * 10**9) == []  # held, it would say that the robot stands still


def test_odometry_is_interpolated_to_the_images_stamp():
    assert told(robot().place([seen("left", 2.5, at(5, 1))])) == [("map", "odom", 2.5, 3.5, 0)]


def test_a_pose_waits_for_odometry_that_comes_after_its_image():
    attachment = robot()
    assert attachment.place([seen("left", 4, at(5, 1))]) == []
    attachment.hear(link("odom", "base_link", 5, at(4)), False)
    assert told(attachment.place([])) == [("map", "odom", 4, 2, 0)]


def test_odometry_on_another_clock_is_named():
    attachment = robot()
    assert attachment.place([seen("left", 100, at(0)), seen("left", 102, at(0))]) == []
    assert "no odom to left_lens" in attachment.problem()


def test_the_newest_correction_is_held_and_dated_ahead():
    attachment = robot(transform_tolerance=0.5)
    attachment.place([seen("left", 3, at(5, 1))])
    assert told(attachment.place([seen("left", 1, at(9, 1))])) == [("map", "odom", 1, 9, 0)]  # placed late
    assert told(attachment.repeat(4 * 10**9)) == [("map", "odom", 4.5, 3, 0)]
    assert attachment.repeat(4 * 10**9) == []
    assert told(attachment.repeat(1_800_000_000 * 10**9)) == [("map", "odom", 3.5, 3, 0)]  # a bag, on wall time


def test_a_held_correction_does_not_take_the_stamp_of_the_next_image():
    attachment = robot()
    attachment.place([seen("left", 3, at(5, 1))])
    attachment.repeat(3 * 10**9)
    attachment.hear(link("odom", "base_link", 3.2, at(2)), False)
    assert told(attachment.place([seen("left", 3.2, at(6, 1))])) == [("map", "odom", 3.2, 4, 0)]


def test_odometry_follows_a_rewound_clock():
    attachment = robot()
    attachment.hear(link("odom", "base_link", 0.5, at(10)) + link("odom", "base_link", 1.5, at(20)), False)
    assert told(attachment.place([seen("left", 1, at(0, 1))])) == [("map", "odom", 1, -15, 0)]


def test_the_correction_is_renewed_when_odometry_outruns_it():
    attachment = robot()
    attachment.place([seen("left", 3, at(5, 1))])
    assert told(attachment.repeat(0, only_expiring=True)) == [("map", "odom", 3.2, 3, 0)]
    attachment.hear(link("odom", "base_link", 3.05, at(2)), False)
    assert attachment.repeat(0, only_expiring=True) == []
    attachment.hear(link("odom", "base_link", 3.15, at(2)), False)
    assert told(attachment.repeat(0, only_expiring=True)) == [("map", "odom", 3.35, 3, 0)]


def test_an_odometry_topic_goes_on_tf_until_another_node_puts_it_there():
    attachment = robot(odometry=False)
    attachment.hear(link("base_footprint", "base_link", 0, at(0.5)), True)
    for seconds in (1, 2):
        relayed = attachment.relay(*link("odom", "base_link", seconds, at(3)))
        assert told(relayed) == [("odom", "base_footprint", seconds, 2.5, 0)]
        attachment.hear(relayed, False)
    attachment.hear(relayed, False)  # the same again, so not our echo
    assert attachment.relay(*link("odom", "base_link", 3, at(3))) == []
    assert robot().relay(*link("odom", "base_link", 4, at(3))) == []


def test_a_camera_on_a_moving_joint_gives_the_same_correction():
    attachment = robot()
    attachment.frames = {"head": "head"}
    attachment.hear(link("base_link", "head", 1, at(0)) + link("base_link", "head", 3, at(0, yaw=90)), False)
    (correction,) = attachment.place([seen("head", 2, at(7, yaw=45))])
    assert np.allclose(pose_of(correction), at(6))


def test_a_map_that_is_not_metric_stays_apart_from_the_robot():
    attachment = robot(metric=False)
    assert told(attachment.place([seen("left", 2, at(5, 1))])) == [("map", "left_unscaled", 2, 5, 1)]
    assert attachment.repeat(3 * 10**9) == []
    assert "not metric" in attachment.problem()


def test_an_optical_frame_with_children_is_a_metric_tree_too():
    attachment = Attachment(NodeConfig())
    attachment.frames = {"eye": "cam0"}
    assert told(attachment.place([seen("eye", 1, at(1))])) == [("map", "cam0", 1, 1, 0)]
    attachment.hear(link("cam0", "imu", 0, at(0.1)), True)
    assert told(attachment.place([seen("eye", 2, at(1))])) == [("map", "eye_unscaled", 2, 1, 0)]


@pytest.mark.parametrize("static", [False, True])
def test_it_yields_to_another_publisher_but_not_to_its_own_echo(static):
    attachment = robot()
    attachment.hear(attachment.place([seen("left", 1, at(5, 1))]), False)
    assert (attachment.map_frame, attachment.problem()) == ("map", "")
    attachment.hear(link("map", "odom", 1, at(8)), static)
    assert attachment.place([seen("left", 2, at(5, 1))]) == attachment.repeat(3 * 10**9) == []
    assert attachment.map_frame == "fisheye3r_map"
    assert "already publishes map to odom" in attachment.problem()


def test_an_echo_from_before_a_reset_is_still_its_own():
    attachment = robot()
    echo = attachment.place([seen("left", 1, at(5, 1))])
    attachment.restart()
    attachment.hear(echo, False)
    assert told(attachment.place([seen("left", 1, at(0, 1))])) == [("map", "odom", 1, 0, 0)]


def test_under_another_name_the_map_goes_above_the_other_one():
    attachment = robot(map_frame="vision")
    attachment.hear(link("map", "odom", 0, at(1)), True)
    assert told(attachment.place([seen("left", 1, at(5, 1))])) == [("vision", "map", 1, 4, 0)]


def test_odom_frame_makes_it_wait_for_the_odometry():
    attachment = robot(odometry=False, odom_frame="odom")
    assert attachment.place([seen("left", 1, at(5, 1))]) == []
    assert "odom_frame" in attachment.problem()
    attachment.hear(link("odom", "base_link", 2, at(1)), False)
    assert told(attachment.place([seen("left", 2, at(5, 1))])) == [("map", "odom", 2, 4, 0)]


def test_when_a_loop_moves_the_map_the_path_follows_and_the_velocity_does_not():
    with probing() as probe:
        node, state = LifecycleNode("poses", context=probe.context), SimpleNamespace(metric=True, segment=0)
        paths, odometry = probe.listen(Path, "/poses/path"), probe.listen(Odometry, "/poses/odometry", 10)
        poses = PoseOutput(node, NodeConfig(), robot(odometry=False))
        node.trigger_configure()
        node.trigger_activate()
        probe.wait(lambda: all(p.get_subscription_count() for p in node.publishers if p.topic.startswith("~/")))
        poses.publish([seen("left", second, at(second, 1)) for second in (1, 2, 3)], state)
        poses.move_path([seen("right", 1, at(1, -1)), seen("left", 3, at(2.5, 1))], state)
        poses.publish([seen("left", 4, at(3.5, 1)), seen("left", 5, np.full((4, 4), np.nan))], state)
        poses.publish_path()
        probe.wait(lambda: paths and len(odometry) == 4)
        node.destroy_node()
    assert [pose.pose.position.x for pose in paths[-1].poses] == [1, 2.5, 3.5]
    assert [message.twist.twist.linear.x for message in odometry] == [0, 1, 1, 1]
