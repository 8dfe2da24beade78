"""What all ROS messages share. They may be rclpy's or rosbags', so they are known only by their fields."""

from __future__ import annotations

from typing import Any

from fisheye3r_ros.errors import Fisheye3RError

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
TF_MESSAGE = "tf2_msgs/msg/TFMessage"


def stamp_of(message: Any) -> int:
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


def frame_stamp(message: Any, arrival: int, use_arrival_time: bool) -> int:
    """When an image was taken, in nanoseconds."""
    if use_arrival_time:
        return arrival
    if stamp_of(message) <= 0:
        raise Fisheye3RError("The image has no stamp. Set use_arrival_time to date images by their arrival.")
    return stamp_of(message)
