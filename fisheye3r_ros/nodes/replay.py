"""The `fisheye3r` node together with a bag player that waits for it, so that no frame is dropped."""

from __future__ import annotations

import argparse
import math
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.serialization import deserialize_message
from rclpy.utilities import remove_ros_args
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo
from tf2_msgs.msg import TFMessage

from fisheye3r_ros.config import Config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.bag import Bag
from fisheye3r_ros.formats.bag_recording import bag_recording
from fisheye3r_ros.formats.messages import CAMERA_INFO, TF_MESSAGE
from fisheye3r_ros.formats.output_folder import check_output
from fisheye3r_ros.formats.topics import info_topic
from fisheye3r_ros.nodes.camera import IMAGE_TYPES
from fisheye3r_ros.nodes.messages import time_message
from fisheye3r_ros.nodes.process import run
from fisheye3r_ros.nodes.reconstruction import ReconstructionNode
from fisheye3r_ros.nodes.subscription import TF, TF_STATIC

TYPES = {**IMAGE_TYPES, CAMERA_INFO: CameraInfo}
DELIVERY = 30.0  # seconds after which a message that has not reached the node never will


class Player:
    """Publishes a bag's images, CameraInfo and TF, and /clock. Other topics, such as commands, stay in the bag."""

    def __init__(self, bag: Bag, node: ReconstructionNode) -> None:
        self._bag, self._node = bag, node
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._cameras = dict(zip(node.topics.values(), node.rig.cameras, strict=True))
        self._calibration = {info_topic(topic) for topic in self._cameras}
        self._publishers = {}
        for topic, (kind, _) in bag.topics.items():
            name = topic.split("/")[-1]
            if kind == TF_MESSAGE and name in ("tf", "tf_static"):  # a robot's namespace may have moved them
                self._publishers[topic] = node.create_publisher(
                    TFMessage, f"/{name}", TF if name == "tf" else TF_STATIC
                )
            elif kind in TYPES and (topic in self._cameras or topic in self._calibration):
                self._publishers[topic] = node.create_publisher(TYPES[kind], topic, 10)
        self._clock = node.create_publisher(Clock, "/clock", 10)
        self._warnings: list[str] = []

    def await_viewer(self) -> None:
        """TF and ~/points are not latched, so a viewer that DDS has not found yet would miss the start."""
        node = self._node
        self._spin_until(lambda: node.clouds.points.get_subscription_count() and node.poses.tf_is_heard, DELIVERY)

    def play(self) -> None:
        statics = [topic for topic in self._publishers if topic.endswith("tf_static")]
        inputs = [topic for topic in self._publishers if topic in self._cameras or topic in self._calibration]
        # The node gets the calibration first, wherever in the bag it was recorded.
        for topic, _, data in self._bag.serialised(statics):
            self._publish(topic, data)
        self._await("its topics", lambda: all(self._publishers[topic].get_subscription_count() for topic in inputs))
        for topic in self._calibration.intersection(inputs):
            for _, _, data in islice(self._bag.serialised([topic]), 1):
                self._publish(topic, data)

        for topic, recorded, data in self._bag.serialised(self._publishers.keys() - statics):
            if topic in self._cameras:
                self._play_image(topic, recorded, data)
            else:
                self._publish(topic, data)
            if self._node.rig.ended:
                self._warnings.append(f"The clock of {topic} jumps back, so the map ends there. Try use_arrival_time.")
                break
        self._node.drain()
        self._spin_until(lambda: self._node.pipeline.idle)

    def save(self) -> None:
        node = self._node
        unread = [f"{c.unreadable} frames of {c.name} were left out." for c in node.rig.cameras if c.unreadable]
        warnings = [*self._bag.warnings, *self._warnings, *unread, *sorted(node.pipeline.failures)]
        for warning in warnings:
            node.get_logger().warning(warning)
        saving = node.save(warnings)
        self._spin_until(lambda: saving.done() and node.pipeline.published)
        node.report()
        node.clouds.map.wait_for_all_acked(Duration(seconds=DELIVERY))  # viewers keep the last map after we have gone
        if not saving.result().success:
            raise Fisheye3RError(saving.result().message)

    def _play_image(self, topic: str, recorded: int, data: bytes) -> None:
        camera = self._cameras[topic]
        before = camera.received
        self._clock.publish(Clock(clock=time_message(recorded)))
        if self._publish(topic, data):
            self._await(f"an image on {topic}", lambda: camera.received > before)
            self._spin_until(lambda: self._node.pipeline.idle)
        played = sum(camera.received for camera in self._cameras.values())
        total = sum(self._bag.topics[topic].count for topic in self._cameras)
        self._node.get_logger().info(f"Frame {played} of {total}.", throttle_duration_sec=10, skip_first=True)

    def _publish(self, topic: str, data: bytes) -> bool:
        publisher = self._publishers[topic]
        try:
            message = deserialize_message(data, publisher.msg_type)
        except RuntimeError:
            if (warning := f"Damaged messages on {topic} were left out.") not in self._warnings:
                self._warnings.append(warning)
            return False
        publisher.publish(message)
        self._executor.spin_once(timeout_sec=0)
        return True

    def _await(self, what: str, arrived: Callable[[], bool]) -> None:
        self._spin_until(arrived, DELIVERY)
        if not arrived():
            raise Fisheye3RError(f"The node did not receive {what}. Check that DDS may use the loopback interface.")

    def _spin_until(self, condition: Callable[[], bool], seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            self._executor.spin_once()


def replay(path: Path, wait_for_viewer: bool) -> None:
    with Bag(path.expanduser()) as bag, closing(ReconstructionNode(partial(_cameras_in, bag), live=False)) as node:
        player = Player(bag, node)
        if wait_for_viewer:
            player.await_viewer()
        player.play()
        player.save()


def _cameras_in(bag: Bag, config: Config) -> dict[str, str]:
    """Runs before the model loads, so this is also the time to refuse the output folder."""
    check_output(Path(config.node.output_dir).expanduser(), config.node.overwrite)
    return bag_recording(bag, config.input).cameras


def main() -> int:
    parser = argparse.ArgumentParser(prog="replay_node", description="Map a bag with the fisheye3r node, and save it.")
    parser.add_argument("path", metavar="BAG", type=Path, help="a bag's folder, or a .mcap, .db3 or .bag file")
    parser.add_argument("--wait-for-viewer", action="store_true", help="start once TF and ~/points have a subscriber")
    return run(lambda: replay(**vars(parser.parse_args(remove_ros_args()[1:]))))


if __name__ == "__main__":
    sys.exit(main())
