"""The cloud topics."""

from __future__ import annotations

from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import PointCloud2

from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.nodes.messages import cloud_message
from fisheye3r_ros.nodes.subscription import LATCHED


class CloudOutput:
    """Both are reliable, since a large best-effort message hardly ever arrives whole."""

    def __init__(self, node: Node) -> None:
        overridable = QoSOverridingOptions.with_default_policies()
        self.points = node.create_publisher(PointCloud2, "~/points", 2, qos_overriding_options=overridable)
        self.map = node.create_publisher(PointCloud2, "~/map", LATCHED, qos_overriding_options=overridable)

    def publish_points(self, cloud: Cloud, frame: str, stamp: int) -> None:
        if self.points.get_subscription_count():
            self.points.publish(cloud_message(cloud, frame, stamp))

    def publish_map(self, cloud: Cloud, frame: str, stamp: int) -> None:
        self.map.publish(cloud_message(cloud, frame, stamp))
