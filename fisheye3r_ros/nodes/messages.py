"""Arrays to ROS messages."""

from __future__ import annotations

import array

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, Quaternion, Transform, TransformStamped, Vector3
from nav_msgs.msg import OccupancyGrid
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField
from std_msgs.msg import Header

from fisheye3r_ros.formats.calibration import camera_matrices
from fisheye3r_ros.formats.pcd import POINT, POINT_FIELDS, packed_points
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.transforms import to_quaternion
from fisheye3r_ros.mapping import occupancy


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


def cloud_message(cloud: Cloud, head: Header) -> PointCloud2:
    points = packed_points(cloud)
    return PointCloud2(
        header=head,
        height=1,
        width=len(points),
        fields=[PointField(**field) for field in POINT_FIELDS],
        point_step=POINT.itemsize,
        row_step=points.nbytes,
        data=_data(points),
        is_dense=True,
    )


def image_message(image: np.ndarray, head: Header) -> Image:
    """Of an RGB or a grey picture, or of float32 depth."""
    height, width = image.shape[:2]
    encoding = "rgb8" if image.ndim == 3 else "mono8" if image.dtype == np.uint8 else "32FC1"
    return Image(header=head, height=height, width=width, encoding=encoding, step=image[0].nbytes, data=_data(image))


def camera_info_message(lens: Lens, head: Header) -> CameraInfo:
    model, *matrices = camera_matrices(lens)
    d, k, p, r = (np.ravel(matrix).astype(float).tolist() for matrix in (*matrices, np.eye(3)))
    return CameraInfo(header=head, width=lens.width, height=lens.height, distortion_model=model, d=d, k=k, r=r, p=p)


def grid_message(grid: occupancy.OccupancyGrid, head: Header) -> OccupancyGrid:
    message = OccupancyGrid(header=head, data=_data(grid.cells, "b"))
    message.info.map_load_time, message.info.resolution = head.stamp, float(grid.resolution)
    message.info.height, message.info.width = grid.cells.shape
    message.info.origin.position = vector_message(np.asarray(grid.origin), Point)
    return message


def _data(values: np.ndarray, code: str = "B") -> array.array[int]:
    return array.array(code, values.tobytes())  # rclpy checks any other sequence byte by byte
