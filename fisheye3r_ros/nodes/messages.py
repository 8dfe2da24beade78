"""Arrays to ROS messages."""

from __future__ import annotations

import array

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, Quaternion, Transform, TransformStamped, Vector3
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.transforms import to_quaternion

# As PCL has it, `rgb` is declared a float and holds the bytes blue, green, red and alpha.
_FIELDS = [
    PointField(name="x", offset=0, datatype=PointField.FLOAT32, count=1),
    PointField(name="y", offset=4, datatype=PointField.FLOAT32, count=1),
    PointField(name="z", offset=8, datatype=PointField.FLOAT32, count=1),
    PointField(name="rgb", offset=12, datatype=PointField.FLOAT32, count=1),
    PointField(name="camera", offset=16, datatype=PointField.UINT8, count=1),
]
POINT = np.dtype([("xyz", "<f4", 3), ("bgr", "u1", 3), ("alpha", "u1"), ("camera", "u1")], align=True)


def time_message(stamp: int) -> Time:
    seconds, nanoseconds = divmod(int(stamp), 10**9)
    return Time(sec=seconds, nanosec=nanoseconds)


def header(frame: str, stamp: int) -> Header:
    return Header(stamp=time_message(stamp), frame_id=frame)


def vector_message(vector: np.ndarray, kind: type = Vector3) -> Vector3 | Point | Quaternion:
    return kind(**dict(zip("xyzw", map(float, vector), strict=False)))


def pose_message(pose: np.ndarray) -> Pose:
    translation, rotation = to_quaternion(pose)
    return Pose(position=vector_message(translation, Point), orientation=vector_message(rotation, Quaternion))


def transform_message(parent: str, child: str, stamp: int, parent_from_child: np.ndarray) -> TransformStamped:
    translation, rotation = to_quaternion(parent_from_child)
    transform = Transform(translation=vector_message(translation), rotation=vector_message(rotation, Quaternion))
    return TransformStamped(header=header(parent, stamp), child_frame_id=child, transform=transform)


def cloud_message(cloud: Cloud, frame: str, stamp: int) -> PointCloud2:
    points = np.zeros(len(cloud), POINT)
    points["xyz"], points["bgr"], points["camera"] = cloud.points, cloud.colours[:, ::-1], cloud.cameras
    points["alpha"] = 255
    return PointCloud2(
        header=header(frame, stamp),
        height=1,
        width=len(points),
        fields=_FIELDS,
        point_step=POINT.itemsize,
        row_step=points.nbytes,
        data=array.array("B", points.tobytes()),  # rclpy checks any other sequence byte by byte
        is_dense=True,
    )
