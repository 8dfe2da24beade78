"""What all ROS messages share. They may be rclpy's or rosbags', so they are known only by their fields."""

from __future__ import annotations

from typing import Any

from fisheye3r_ros.errors import Fisheye3RError

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
TF_MESSAGE = "tf2_msgs/msg/TFMessage"
ODOMETRY = "nav_msgs/msg/Odometry"
# With their definitions, which no distribution's core has and older bags leave out.
VIDEO_TYPES = {
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
    ),
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": (
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\n"
        "uint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data"
    ),
}


class StampError(Fisheye3RError):
    """Stamps that cannot be used, where the times of arrival could."""


def stamp_of(message: Any) -> int:
    time = message.header.stamp if hasattr(message, "header") else message.timestamp
    return int(time.sec) * 10**9 + int(time.nanosec)


def frame_id_of(message: Any) -> str:
    return getattr(message, "header", message).frame_id


def encoding_of(message: Any) -> str:
    return message.format if hasattr(message, "format") else message.encoding


def frame_stamp(message: Any, arrival: int, use_arrival_time: bool) -> int:
    """When an image was taken, in nanoseconds."""
    if use_arrival_time:
        return arrival
    if stamp_of(message) <= 0:
        raise StampError("The image has no stamp. Set use_arrival_time to date images by their arrival.")
    return stamp_of(message)
