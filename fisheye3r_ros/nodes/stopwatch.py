"""Times the real node from outside: plays a scene to it as live cameras would, and listens as a viewer would.

python -m fisheye3r_ros.nodes.stopwatch SCENE
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from itertools import cycle, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from std_msgs.msg import Header
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.messages import stamp_of
from fisheye3r_ros.formats.scene import Scene, View, read_scene
from fisheye3r_ros.formats.tf_tree import pose_of
from fisheye3r_ros.geometry.metrics import aligned
from fisheye3r_ros.geometry.transforms import invert, length
from fisheye3r_ros.nodes.messages import camera_info_message, header, image_message, transform_message
from fisheye3r_ros.nodes.process import local_domain, run
from fisheye3r_ros.nodes.subscription import LATCHED, TF

PATIENCE = 180.0  # seconds for the first pose, and for a save
IN_TIME = 1.0  # seconds after which a pose counts as missing


class Vehicle:
    """A scene's calibrated rig, with no odometry. Cameras beyond the scene's own repeat those."""

    def __init__(self, node: Node, scene: Scene, cameras: int, width: int, compressed: bool) -> None:
        sources = dict(zip((f"camera{n}" for n in range(cameras or len(scene.lenses))), cycle(scene.lenses)))
        self._sizes = {
            name: (width or lens.width, round(lens.height * (width or lens.width) / lens.width))
            for name, lens in scene.lenses.items()
        }
        self._sources, self._compressed = sources, compressed
        instants = [list(views) for _, views in groupby(scene.views, lambda view: view.index)]
        self._images = [{v.camera: self._image(v) for v in views if v.camera in sources.values()} for views in instants]
        self.route = [view.world_from_camera @ invert(scene.mounts[view.camera]) for view, *_ in instants]
        self.mounts = np.array([scene.mounts[source] for source in sources.values()])
        self.topics = [f"/{name}/image_raw" + "/compressed" * compressed for name in sources]
        self._publishers = [node.create_publisher(CompressedImage if compressed else Image, t, 5) for t in self.topics]
        links = [transform_message("base_link", name, 0, scene.mounts[source]) for name, source in sources.items()]
        node.create_publisher(TFMessage, "/tf_static", LATCHED).publish(TFMessage(transforms=links))
        for name, source in sources.items():
            info = camera_info_message(scene.lenses[source].resized(*self._sizes[source]), header(name, 0))
            node.create_publisher(CameraInfo, f"/{name}/camera_info", LATCHED).publish(info)

    def shoot(self, instant: int) -> int:
        """Returns the images' stamp, which is the present."""
        stamp = time.time_ns()
        for publisher, (name, source) in zip(self._publishers, self._sources.items(), strict=True):
            image = self._images[instant][source]
            image.header = header(name, stamp)
            publisher.publish(image)
        return stamp

    def _image(self, view: View) -> Any:
        rgb = cv2.resize(view.image(), self._sizes[view.camera])
        if not self._compressed:
            return image_message(rgb, Header())
        image = CompressedImage(format="jpeg")
        image.data.frombytes(cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes())
        return image


class Viewer(Node):
    """Notes when each pose and each cloud arrives, in nanoseconds of the system's clock."""

    def __init__(self) -> None:
        super().__init__("stopwatch")
        self.poses: dict[int, tuple[int, np.ndarray | None]] = {}  # the base's first for each stamp
        self.first_pose = 0  # of any frame: a camera that has not moved may have no metres yet
        self.clouds: list[int] = []
        self.maps: list[int] = []
        self.create_subscription(TFMessage, "/tf", self._on_tf, TF)
        for topic, arrivals, qos in (("points", self.clouds, 2), ("map", self.maps, LATCHED)):
            note = lambda _, arrivals=arrivals: arrivals.append(time.time_ns())  # noqa: E731
            self.create_subscription(PointCloud2, f"/fisheye3r/{topic}", note, qos, raw=True)
        self.saver = self.create_client(Trigger, "/fisheye3r/save_map")
        self._spinner = SingleThreadedExecutor()
        self._spinner.add_node(self)

    def listen(self, until: float, done: Callable[[], object] = bool) -> None:
        while (left := until - time.time()) > 0 and not done():
            self._spinner.spin_once(timeout_sec=left)

    def _on_tf(self, message: TFMessage) -> None:
        for link in message.transforms:
            self.first_pose = self.first_pose or time.time_ns()
            if link.child_frame_id == "base_link":
                self.poses.setdefault(stamp_of(link), (time.time_ns(), pose_of(link)))


def measure(viewer: Viewer, vehicle: Vehicle, node: subprocess.Popen[bytes], rate: float, save: bool) -> dict[str, Any]:
    """The vehicle stands until the node, which has just been started, gives a pose. Then it drives."""
    started = tick = time.time()
    while not viewer.first_pose:
        if node.poll() is not None or tick > started + PATIENCE:
            raise Fisheye3RError("The node gave no pose. Its last lines, above, say why.")
        vehicle.shoot(0)
        viewer.listen(tick := tick + 1 / rate)
    first_pose = viewer.first_pose / 1e9 - started

    stamps, busy, saving, saved = [], _cpu_seconds(node.pid), None, []
    for instant in range(len(vehicle.route)):
        stamps.append(vehicle.shoot(instant))
        if save and instant == len(vehicle.route) // 2:
            saving, asked = viewer.saver.call_async(Trigger.Request()), time.time()
            saving.add_done_callback(lambda _, asked=asked: saved.append(time.time() - asked))
        viewer.listen(tick := tick + 1 / rate)
    cores = (_cpu_seconds(node.pid) - busy) * rate / len(stamps)
    viewer.listen(tick + IN_TIME)
    viewer.listen(tick + PATIENCE, lambda: saved or not saving)
    if saving and not (saved and saving.result().success):
        raise Fisheye3RError("The node did not save its map. Its last lines, above, say why.")
    figures = {"first_pose_s": first_pose, "cores": cores, "peak_mb": _peak_megabytes(node.pid)}
    return figures | ({"save_s": saved[0]} if saved else {}) | scores(viewer, vehicle, stamps)


def scores(viewer: Viewer, vehicle: Vehicle, stamps: Sequence[int]) -> dict[str, float]:
    """Latency and error are of all poses, as they were first published."""
    placed = {index: viewer.poses[stamp] for index, stamp in enumerate(stamps) if stamp in viewer.poses}
    if len(placed) < 3:
        raise Fisheye3RError(f"Only {len(placed)} of {len(stamps)} instants got a pose.")
    latencies = np.array([arrival - stamps[index] for index, (arrival, _) in placed.items()]) / 1e6
    true, found = (
        (np.array(bases)[:, None] @ vehicle.mounts)[..., :3, 3]
        for bases in (vehicle.route, [pose for _, pose in placed.values()])
    )
    at_poses = true[list(placed)].reshape(-1, 3)
    errors = length(aligned(found.reshape(-1, 3), at_poses) - at_poses)
    figures = {
        "tf_percent": 100 * (latencies < 1000 * IN_TIME).sum() / len(stamps),
        "latency_median_ms": np.median(latencies),
        "latency_p95_ms": np.percentile(latencies, 95),
        "ate_percent": 100 * np.sqrt(np.mean(errors**2)) / length(np.diff(true, axis=0)).sum(0).max(),
    }
    for topic, arrivals in (("cloud", viewer.clouds), ("map", viewer.maps)):
        gaps = np.diff([stamps[0], *(at for at in arrivals if stamps[0] < at < stamps[-1]), stamps[-1]]) / 1e9
        figures |= {f"{topic}s_per_s": (len(gaps) - 1) / gaps.sum(), f"{topic}_longest_gap_s": gaps.max()}
    return figures


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(pid: int) -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def time_node(options: argparse.Namespace) -> None:
    scene, viewer = read_scene(options.scene), Viewer()
    scene.views[:] = [view for view in scene.views if view.index < options.instants]
    vehicle = Vehicle(viewer, scene, options.cameras, options.width, options.compressed)
    with TemporaryDirectory() as folder:
        settings = [f"image_topics:={','.join(vehicle.topics)}", f"output_dir:={folder}", "autosave:=false"]
        flags = [word for setting in (*settings, *options.settings) for word in ("-p", setting)]
        command = [sys.executable, "-m", "fisheye3r_ros.nodes.reconstruction", "--ros-args", *flags]
        with subprocess.Popen(command, stdout=sys.stderr) as node:
            try:
                figures = measure(viewer, vehicle, node, options.rate, options.save)
            finally:
                node.terminate()
    print(json.dumps({name: round(float(value), 3) for name, value in figures.items()}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scene", type=Path, help="a rendered drive")
    parser.add_argument("settings", nargs="*", metavar="NAME:=VALUE", help="parameters of the node")
    parser.add_argument("--rate", type=float, default=10, help="instants a second")
    parser.add_argument("--instants", type=int, default=sys.maxsize, help="play only so many")
    parser.add_argument("--cameras", type=int, default=0, help="by default, the scene's")
    parser.add_argument("--width", type=int, default=0, help="resize the images to this")
    parser.add_argument("--compressed", action="store_true", help="send JPEG, and not rgb8")
    parser.add_argument("--save", action="store_true", help="call ~/save_map half way")
    options = parser.parse_intermixed_args()
    os.environ.update(local_domain())
    return run(lambda: time_node(options))


if __name__ == "__main__":
    sys.exit(main())
