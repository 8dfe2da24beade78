"""Writes ROS 2 bags without ROS."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from fisheye3r_ros.geometry.transforms import to_quaternion

Entry = tuple[str, int, Any]  # topic, time of recording, message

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


def write_mcap_bag(path: Path, entries: Iterable[Entry], latched: Collection[str]) -> None:
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        connections = {}
        for topic, stamp, message in entries:
            kind = message.__msgtype__
            if topic not in connections:
                qos = [_LATCHED] if topic in latched else []
                connections[topic] = bag.add_connection(topic, kind, typestore=_TYPES, offered_qos_profiles=qos)
            bag.write(connections[topic], stamp, _TYPES.serialize_cdr(message, kind))


def new(kind: str, *values: Any, **fields: Any) -> Any:
    return _TYPES.types[kind.replace("/", "/msg/")](*values, **fields)


def new_header(stamp: int, frame: str) -> Any:
    time = new("builtin_interfaces/Time", sec=stamp // 10**9, nanosec=stamp % 10**9)
    return new("std_msgs/Header", stamp=time, frame_id=frame)


def new_link(header: Any, child: str, pose: np.ndarray) -> Any:
    position, xyzw = to_quaternion(pose)
    parts = new("geometry_msgs/Vector3", *position), new("geometry_msgs/Quaternion", *xyzw)
    return new("geometry_msgs/TransformStamped", header, child, new("geometry_msgs/Transform", *parts))
