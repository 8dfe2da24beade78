"""Saves what a running `fisheye3r` node publishes. It needs only topics and no torch, so any machine will do."""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from cv_bridge import CvBridge
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs import msg as nav_msgs
from rclpy.exceptions import InvalidParameterTypeException
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from sensor_msgs_py.point_cloud2 import read_points
from tf_transformations import quaternion_matrix, translation_matrix

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.calibration import lens_from_camera_info
from fisheye3r_ros.formats.files import atomically
from fisheye3r_ros.formats.messages import stamp_of
from fisheye3r_ros.formats.nav2 import write_nav2_map
from fisheye3r_ros.formats.output_folder import REPORT, replacing
from fisheye3r_ros.formats.ply import write_ply
from fisheye3r_ros.formats.tf_tree import TransformTree
from fisheye3r_ros.formats.topics import file_name
from fisheye3r_ros.formats.tum import write_tum
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.lens import Lens, describe_lens
from fisheye3r_ros.nodes.process import run
from fisheye3r_ros.nodes.subscription import LATCHED, resolve_topic, subscribe_static_tf

DEFAULTS = {"source": "/fisheye3r", "output_dir": "fisheye3r_map", "overwrite": False, "follow": False}
PATIENCE = 30.0  # seconds that the other node may take to be found, and to answer
STRAGGLERS = 10.0  # seconds for the topics that a map may lack. Fast DDS takes three to send a lost message again.


def pose_matrix(pose: Any) -> np.ndarray:
    p, q = pose.position, pose.orientation
    return np.asarray(translation_matrix([p.x, p.y, p.z]) @ quaternion_matrix([q.x, q.y, q.z, q.w]))


def read_cloud(message: PointCloud2) -> Cloud:
    rows = read_points(message, ["x", "y", "z", "rgb", "camera"])
    bgra = np.ascontiguousarray(rows["rgb"]).view(np.uint8).reshape(-1, 4)
    return Cloud(np.stack([rows[axis] for axis in "xyz"], -1), bgra[:, 2::-1], rows["camera"])


class Collector:
    """Listens to the node `source`, and writes its depth images into `folder` as they come."""

    def __init__(self, node: Node, source: str, folder: Path) -> None:
        self._node, self._source, self._folder = node, source, folder
        self._latest: dict[str, Any] = {}  # by topic, less the node's name
        self._state: dict[str, str] = {}  # the diagnostics of `mapping`
        self._frames: dict[str, str] = {}  # by camera
        self._lenses: dict[str, Lens] = {}  # of the depth images
        self._tree, self._bridge = TransformTree(), CvBridge()
        self._heard = time.monotonic()
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 100)
        subscribe_static_tf(node, partial(self._tree.add, static=True))
        for topic, kind in {"map": PointCloud2, "path": nav_msgs.Path, "grid": nav_msgs.OccupancyGrid}.items():
            node.create_subscription(kind, f"{source}/{topic}", partial(self._latest.__setitem__, topic), LATCHED)

    def await_map(self) -> None:
        if not self._spin_until(lambda: bool(self._state), PATIENCE):
            raise Fisheye3RError(f"No node {self._source} is heard. Check ROS_DOMAIN_ID, or set source to its name.")
        # What is latched may date from the last time that anyone listened, so wait for the present state.
        stamp = int(self._state["stamp"])

        def fresh(*topics: str) -> bool:
            return all(topic in self._latest and stamp_of(self._latest[topic]) >= stamp for topic in topics)

        if not self._spin_until(lambda: fresh("map") and self._latest["map"].width > 0, PATIENCE):
            raise Fisheye3RError(f"No map came on {self._source}/map. The node says: {self._state['message']}")
        extras = ["path", *["grid"] * (self._state["metric"] == "True")]
        self._spin_until(lambda: fresh(*extras) and self._lenses.keys() == self._frames.keys(), STRAGGLERS)

    def follow(self) -> None:
        self._node.get_logger().info("Collecting depth images, until Ctrl-C or until the node stops.")
        with suppress(KeyboardInterrupt):
            self._spin_until(lambda: time.monotonic() - self._heard > PATIENCE, math.inf)

    def write(self) -> int:
        """Returns the number of points."""
        cloud, grid = read_cloud(self._latest["map"]), self._latest.get("grid")
        write_ply(self._folder / "cloud.ply", cloud)
        if grid:
            cells, corner = np.reshape(grid.data, (grid.info.height, grid.info.width)), grid.info.origin.position
            write_nav2_map(self._folder, cells, grid.info.resolution, (corner.x, corner.y))
        self._write_trajectories()
        report = {
            "version": 1,
            "source": self._source,
            "cameras": {name: {"lens": describe_lens(lens)} for name, lens in self._lenses.items()},
            "points": len(cloud),
            "metric": self._state["metric"] == "True",
            **{key: self._state[key] for key in ("scale_source", "backbone", "tokens")},
        }
        (self._folder / REPORT).write_text(json.dumps(report, indent=2) + "\n")
        return len(cloud)

    def _write_trajectories(self) -> None:
        """That of the body which ~/path follows, and those of the cameras that TF fixes to it."""
        if not (poses := self._latest["path"].poses if "path" in self._latest else []):
            return
        body, map_from_body = self._state["body"], np.array([pose_matrix(pose.pose) for pose in poses])
        mounts: dict[str, np.ndarray | None] = {body: np.eye(4)}
        if self._state["metric"] == "True":
            mounts |= {camera: self._tree.lookup(body, frame) for camera, frame in self._frames.items()}
        (self._folder / "trajectory").mkdir()
        for name, mount in mounts.items():
            if mount is not None:
                file = self._folder / "trajectory" / f"{file_name(name)}.tum"
                write_tum(file, [stamp_of(pose) for pose in poses], map_from_body @ mount)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in (status for status in message.status if status.hardware_id == self._source):
            part, values = status.name.partition(": ")[2], {entry.key: entry.value for entry in status.values}
            if part == "mapping":
                self._state, self._heard = values | {"message": status.message}, time.monotonic()
            elif part.startswith("camera ") and values["frame"]:
                self._add_camera(part.removeprefix("camera "), values["frame"])

    def _add_camera(self, name: str, frame: str) -> None:
        if name not in self._frames:
            for ending, kind in {"image_rect": Image, "camera_info": CameraInfo}.items():
                topic = resolve_topic(self._node, f"{self._source}/{name}/depth/{ending}")
                self._node.create_subscription(kind, topic, partial(self._on_depth, name, ending), LATCHED)
        self._frames[name] = frame

    def _on_depth(self, camera: str, ending: str, message: Any) -> None:
        self._latest[f"{camera}/{ending}"] = message
        image, info = (self._latest.get(f"{camera}/{ending}") for ending in ("image_rect", "camera_info"))
        if image and info and image.header == info.header and (lens := lens_from_camera_info(info)):
            place = self._folder / "depth" / file_name(camera)
            place.mkdir(parents=True, exist_ok=True)
            ranges = self._bridge.imgmsg_to_cv2(image) / lens.rays()[..., 2]  # as all our depth files hold
            with atomically(place / f"{stamp_of(image)}.npy") as file:
                np.save(file, ranges.astype(np.float32))
            self._lenses[camera] = lens

    def _spin_until(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            rclpy.spin_once(self._node, timeout_sec=0.1)
        return condition()


def save() -> None:
    node = Node("map_saver")
    try:
        wanted = {name: node.declare_parameter(name, default).value for name, default in DEFAULTS.items()}
    except InvalidParameterTypeException as error:
        raise Fisheye3RError(f"{error}.") from None
    folder = Path(wanted["output_dir"]).expanduser().absolute()
    with replacing(folder, wanted["overwrite"]) as scratch:
        collector = Collector(node, resolve_topic(node, wanted["source"].rstrip("/")), scratch)
        collector.await_map()
        if wanted["follow"]:
            collector.follow()
        points = collector.write()
    node.get_logger().info(f"Saved {points:,} points in {folder}.")


def main() -> int:
    return run(save)


if __name__ == "__main__":
    sys.exit(main())
