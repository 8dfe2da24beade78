"""`make demo`: replay the bundled samples through the node, and listen to it as any other ROS program would."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import rclpy
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.scene_bag import write_bag
from fisheye3r_ros.nodes.process import local_domain, run
from fisheye3r_ros.nodes.subscription import LATCHED, TF
from fisheye3r_ros.samples import SAMPLES, load_sample


class Listener(Node):
    def __init__(self) -> None:
        super().__init__("listener")
        self.links: list[str] = []
        self.windows: list[int] = []  # the number of points in each
        self.maps: list[int] = []
        self.create_subscription(TFMessage, "/tf", self._on_tf, TF)
        self.create_subscription(PointCloud2, "/fisheye3r/points", lambda cloud: self.windows.append(cloud.width), 10)
        self.create_subscription(PointCloud2, "/fisheye3r/map", lambda cloud: self.maps.append(cloud.width), LATCHED)

    def _on_tf(self, message: TFMessage) -> None:
        self.links += [f"{link.header.frame_id} -> {link.child_frame_id}" for link in message.transforms]

    def describe(self) -> str:
        if not (self.links and self.windows and self.maps):
            raise Fisheye3RError(
                "No TF or no cloud reached the subscriber. Check that DDS may use the loopback interface."
            )
        return (
            f"A subscriber received {len(self.links)} transforms ({', '.join(sorted(set(self.links)))}), "
            f"{len(self.windows)} clouds on ~/points, "
            f"and {len(self.maps)} on ~/map, of up to {max(self.maps):,} points."
        )


def show(name: str, folder: Path) -> None:
    scene = load_sample(name)
    print(f"\n{name}: {scene.credit}", flush=True)
    listener = Listener()
    with TemporaryDirectory() as scratch:
        bag = Path(scratch, name)
        # The walk shows mapping with no calibration, and the drive a rig that gives metres.
        write_bag(scene, bag, calibrated=bool(scene.mounts))
        parameters = ["-p", "backbone:=compact", "-p", f"output_dir:={folder}", "-p", "overwrite:=true"]
        replay = [sys.executable, "-m", "fisheye3r_ros.nodes.replay", str(bag), "--wait-for-viewer"]
        with subprocess.Popen([*replay, "--ros-args", *parameters]) as node:
            try:
                while node.poll() is None:
                    rclpy.spin_once(listener, timeout_sec=0.1)
            finally:
                node.terminate()
    if node.returncode:
        raise Fisheye3RError(f"The node stopped with status {node.returncode}. Its last line, above, says why.")
    for _ in range(10):  # what arrived as the node left
        rclpy.spin_once(listener, timeout_sec=0)
    print(listener.describe(), f"Look at {folder / 'preview.png'} and {folder / 'cloud.ply'}.", sep="\n", flush=True)
    listener.destroy_node()


def show_all() -> None:
    for name in SAMPLES:
        show(name, Path("out", name))


def main() -> int:
    os.environ.update(local_domain(), RCUTILS_CONSOLE_OUTPUT_FORMAT="  [{severity}] {message}")
    return run(show_all)


if __name__ == "__main__":
    sys.exit(main())
