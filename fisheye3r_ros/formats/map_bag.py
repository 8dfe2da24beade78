"""A map as the bag that the node would have left: its topics, for RViz or Foxglove."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fisheye3r_ros.formats.bag_writing import Entry, new, new_header, new_link, write_mcap_bag
from fisheye3r_ros.formats.pcd import POINT, POINT_FIELDS, packed_points
from fisheye3r_ros.formats.ply import CHUNK, chunks
from fisheye3r_ros.formats.trajectory import Trajectory
from fisheye3r_ros.geometry.cloud import Cloud

_FRAME = "map"
_MAP, _POINTS = "/fisheye3r/map", "/fisheye3r/points"


def write_map_bag(path: Path, cloud: Cloud, trajectories: Mapping[str, Trajectory]) -> None:
    """Every pose on /tf, an overview of the cloud at the start, and all of it in parts as the bag plays."""
    stamps = [stamp for trajectory in trajectories.values() for stamp in trajectory.stamps] or [0]
    streams = [_clouds(cloud, min(stamps), max(stamps)), *(_links(*item) for item in trajectories.items())]
    write_mcap_bag(path, heapq.merge(*streams, key=lambda entry: entry[1]), latched=[_MAP])


def _links(camera: str, trajectory: Trajectory) -> Iterator[Entry]:
    for stamp, pose in zip(trajectory.stamps, trajectory.poses, strict=True):
        yield "/tf", stamp, new("tf2_msgs/TFMessage", [new_link(new_header(stamp, _FRAME), f"{camera}_optical", pose)])


def _clouds(cloud: Cloud, first: int, last: int) -> Iterator[Entry]:
    yield _MAP, first, _cloud_message(cloud.thinned(CHUNK), first)
    for index, chunk in enumerate(chunks(cloud)):
        stamp = first + (last - first) * index * CHUNK // len(cloud)
        yield _POINTS, stamp, _cloud_message(chunk, stamp)


def _cloud_message(cloud: Cloud, stamp: int) -> Any:
    return new(
        "sensor_msgs/PointCloud2",
        header=new_header(stamp, _FRAME),
        height=1,
        width=len(cloud),
        fields=[new("sensor_msgs/PointField", **field) for field in POINT_FIELDS],
        is_bigendian=False,
        point_step=POINT.itemsize,
        row_step=POINT.itemsize * len(cloud),
        data=packed_points(cloud).view(np.uint8),
        is_dense=True,
    )
