"""A real node in a process of its own, and a ROS program that talks to it over DDS."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry, Path
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile
from rclpy.serialization import serialize_message
from rosbags.rosbag2 import StoragePlugin, Writer
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import PointCloud2, PointField
from tf2_msgs.msg import TFMessage

from fisheye3r_ros.formats.bag import message_types
from fisheye3r_ros.formats.messages import TF_MESSAGE, stamp_of
from fisheye3r_ros.formats.scene_bag import scene_messages
from fisheye3r_ros.formats.tf_tree import pose_of
from fisheye3r_ros.geometry.transforms import invert
from fisheye3r_ros.nodes.messages import transform_message
from fisheye3r_ros.nodes.process import local_domain
from fisheye3r_ros.nodes.subscription import LATCHED
from fisheye3r_ros.samples import load_sample

TYPES = message_types()
PATIENCE = 180  # seconds; only a failing test waits this long, however loaded the machine


def drive(instants):
    scene = load_sample("drive")
    return replace(scene, views=[view for view in scene.views if view.index < instants])


def read_cloud(message):
    """Points, RGB colours and camera numbers, by the message's own description of its fields."""
    kinds = {PointField.FLOAT32: "<f4", PointField.UINT8: "u1"}
    layout = {field.name: (kinds[field.datatype], field.offset) for field in message.fields}
    formats, offsets = zip(*layout.values(), strict=True)
    record = np.dtype({"names": [*layout], "formats": formats, "offsets": offsets, "itemsize": message.point_step})
    rows = np.frombuffer(message.data, record, message.width * message.height)
    colours = rows["rgb"].copy().view("<u4")[:, None] >> np.array([16, 8, 0], np.uint32) & 255
    return np.stack([rows[axis] for axis in "xyz"], -1), colours, rows["camera"]


class Probe(Node):
    """Keeps all that the node publishes."""

    def __init__(self, context, folder):
        super().__init__("probe", context=context)
        self.spinner = SingleThreadedExecutor(context=context)
        self.spinner.add_node(self)
        self.process, self.folder = None, folder
        self.heard = defaultdict(list)
        deep = QoSProfile(depth=1000)
        for topic, kind, qos in [
            ("/tf", TFMessage, deep),
            ("/diagnostics", DiagnosticArray, deep),
            ("/fisheye3r/points", PointCloud2, deep),
            ("/fisheye3r/map", PointCloud2, LATCHED),
            ("/fisheye3r/odometry", Odometry, deep),
            ("/fisheye3r/path", Path, LATCHED),
        ]:
            self.listen(kind, topic, qos)

    def listen(self, kind, topic, qos=LATCHED):
        """The list that a topic's messages go into. Its key in `heard` is the topic, less the node's name."""
        messages = self.heard[topic.removeprefix("/fisheye3r").strip("/")]
        self.create_subscription(kind, topic, messages.append, qos)
        return messages

    def start(self, module, *arguments, **parameters):
        settings = [f"{name}:={value}" for name, value in {"backbone": "compact", **parameters}.items()]
        flags = [word for setting in settings for word in ("-p", setting)]
        self._log = TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-m", f"fisheye3r_ros.nodes.{module}", *map(str, arguments), "--ros-args", *flags]
        self.process = subprocess.Popen(command, stdout=self._log, stderr=subprocess.STDOUT, cwd=self.folder)

    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode() if self.process else ""

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            assert time.monotonic() < deadline, f"Timed out. The node said:\n{self.log()}"
            ended = self.process and self.process.poll() is not None
            assert not ended or condition(), f"The node ended. It said:\n{self.log()}"
            self.spinner.spin_once(timeout_sec=0.05)
        return result

    def finish(self, stop=None):
        """The node's exit status, once it has ended and its last messages are taken."""
        if stop:
            self.process.send_signal(stop)
        while self.process.poll() is None:  # a long replay may take any time, as long as it says how far it is
            self.wait(lambda said=self.log(): self.process.poll() is not None or self.log() != said)  # noqa: B008
        count = -1
        while count < (count := sum(map(len, self.heard.values()))):
            self.spinner.spin_once(timeout_sec=0.1)
        return self.process.returncode

    def call(self, kind, service, **request):
        client = self.create_client(kind, f"/fisheye3r/{service}")
        self.wait(client.service_is_ready)
        future = client.call_async(kind.Request(**request))
        self.wait(future.done)
        self.destroy_client(client)
        return future.result()

    def set(self, **values):
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return self.call(SetParametersAtomically, "set_parameters_atomically", parameters=parameters).result

    def status(self, part):
        """The latest diagnostics of one part, with its message among the values."""
        statuses = [status for array in self.heard["diagnostics"][-1:] for status in array.status]
        found = [status for status in statuses if status.name == f"fisheye3r: {part}"]
        values = [("message", s.message) for s in found] + [(v.key, v.value) for s in found for v in s.values]
        return defaultdict(str, values)

    def links(self):
        """{(parent, child): {stamp: parent_from_child}} of all that came on /tf."""
        links = defaultdict(dict)
        for link in (link for message in self.heard["tf"] for link in message.transforms):
            links[link.header.frame_id, link.child_frame_id][stamp_of(link)] = pose_of(link)
        return links


@contextmanager
def probing():
    os.environ.update(local_domain())
    context = rclpy.Context()
    context.init()
    folder = TemporaryDirectory()  # for what a node saves unasked
    probe = Probe(context, folder.name)
    try:
        yield probe
    finally:
        if probe.process:
            probe.process.send_signal(signal.SIGKILL)
            probe.process.wait()
        probe.spinner.shutdown()
        probe.destroy_node()
        context.shutdown()
        folder.cleanup()


def recorded(scene):
    """The topic, time of recording, type and bytes of each message."""
    messages = scene_messages(scene, calibrated=True)
    return [(topic, stamp, m.__msgtype__, TYPES.serialize_cdr(m, m.__msgtype__)) for topic, stamp, m in messages]


def recorded_tf(parent, child, stamp, pose):
    """Recorded just after the images of that stamp, so the node has to wait for it."""
    message = TFMessage(transforms=[transform_message(parent, child, stamp, pose)])
    return "/tf", stamp + 1, TF_MESSAGE, serialize_message(message)


def replay(probe, folder, records, **parameters):
    """Returns the report."""
    parameters = {"map_points": 150_000, **parameters}
    with Writer(folder / "bag", version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        kinds = {topic: kind for topic, _, kind, _ in records}
        connections = {topic: bag.add_connection(topic, kind, typestore=TYPES) for topic, kind in kinds.items()}
        for topic, stamp, _, data in sorted(records, key=lambda record: record[1]):
            bag.write(connections[topic], stamp, data)
    probe.start("replay", folder / "bag", "--wait-for-viewer", output_dir=folder / "map", **parameters)
    assert probe.finish() == 0, probe.log()
    return json.loads((folder / "map" / "report.json").read_text())


def assert_close(found, true, metres, degrees):
    """Both are {key: pose}."""
    assert found.keys() >= true.keys()
    errors = np.array([invert(true[key]) @ found[key] for key in true])
    assert np.linalg.norm(errors[:, :3, 3], axis=1).max() < metres
    assert np.degrees(Rotation.from_matrix(errors[:, :3, :3]).magnitude()).max() < degrees


def true_bases(scene):
    """The pose of the base at each stamp, in a map that starts at the base, and map_from_world."""
    bases = {view.stamp: view.world_from_camera @ invert(scene.mounts[view.camera]) for view in scene.views}
    map_from_world = invert(bases[min(bases)])
    return {stamp: map_from_world @ base for stamp, base in bases.items()}, map_from_world
