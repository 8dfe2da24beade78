"""Writes a scene as the ROS 2 bag that its cameras would have recorded."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from fisheye3r_ros.formats.scene import Scene
from fisheye3r_ros.geometry.lens import KannalaBrandt, Lens
from fisheye3r_ros.geometry.transforms import to_quaternion

_TYPES = get_typestore(Stores.ROS2_JAZZY)
_NEVER = QosTime(0, 0)
_LATCHED = Qos(
    history=QosHistory.KEEP_LAST,
    depth=1,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.TRANSIENT_LOCAL,
    deadline=_NEVER,
    lifespan=_NEVER,
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_NEVER,
    avoid_ros_namespace_conventions=False,
)


def write_bag(scene: Scene, path: Path, calibrated: bool) -> None:
    """An MCAP bag with /<camera>/image_raw/compressed, and if `calibrated`, /<camera>/camera_info and /tf_static."""
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        connections = {}
        for topic, stamp, message in scene_messages(scene, calibrated):
            kind = message.__msgtype__
            if topic not in connections:
                qos = [_LATCHED] if topic == "/tf_static" else []
                connections[topic] = bag.add_connection(topic, kind, typestore=_TYPES, offered_qos_profiles=qos)
            bag.write(connections[topic], stamp, _TYPES.serialize_cdr(message, kind))


def scene_messages(scene: Scene, calibrated: bool) -> Iterator[tuple[str, int, Any]]:
    start = scene.views[0].stamp
    if calibrated and scene.mounts:
        links = [_link(_header(start, "base_link"), f"{name}_optical", pose) for name, pose in scene.mounts.items()]
        yield "/tf_static", start, _new("tf2_msgs/TFMessage", transforms=links)
    for view in scene.views:
        header = _header(view.stamp, f"{view.camera}_optical")
        if calibrated and view.camera in scene.lenses:
            yield f"/{view.camera}/camera_info", view.stamp, _camera_info(header, scene.lenses[view.camera])
        image = _new("sensor_msgs/CompressedImage", header=header, format="jpeg", data=np.fromfile(view.file, np.uint8))
        yield f"/{view.camera}/image_raw/compressed", view.stamp, image


def _new(kind: str, *values: Any, **fields: Any) -> Any:
    return _TYPES.types[kind.replace("/", "/msg/")](*values, **fields)


def _header(stamp: int, frame: str) -> Any:
    time = _new("builtin_interfaces/Time", sec=stamp // 10**9, nanosec=stamp % 10**9)
    return _new("std_msgs/Header", stamp=time, frame_id=frame)


def _link(header: Any, child: str, pose: np.ndarray) -> Any:
    position, xyzw = to_quaternion(pose)
    parts = _new("geometry_msgs/Vector3", *position), _new("geometry_msgs/Quaternion", *xyzw)
    return _new("geometry_msgs/TransformStamped", header, child, _new("geometry_msgs/Transform", *parts))


def _camera_info(header: Any, lens: Lens) -> Any:
    projection = np.array([[lens.fx, 0, lens.cx, 0], [0, lens.fy, lens.cy, 0], [0, 0, 1, 0]], float)
    terms = max(4 if isinstance(lens, KannalaBrandt) else 5, len(lens.distortion))
    return _new(
        "sensor_msgs/CameraInfo",
        header=header,
        width=lens.width,
        height=lens.height,
        distortion_model=lens.model,
        d=np.pad(np.array(lens.distortion, float), (0, terms - len(lens.distortion))),
        k=projection[:, :3].ravel(),
        r=np.eye(3).ravel(),
        p=projection.ravel(),
        binning_x=0,
        binning_y=0,
        roi=_new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )
