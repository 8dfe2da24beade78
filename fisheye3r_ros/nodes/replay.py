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
from rosbags.serde import SerdeError
from rosgraph_msgs.msg import Clock
from tf2_msgs.msg import TFMessage

from fisheye3r_ros.config import Config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.bag import Bag, message_types
from fisheye3r_ros.formats.bag_recording import bag_recording
from fisheye3r_ros.formats.messages import CAMERA_INFO, TF_MESSAGE, VIDEO_TYPES
from fisheye3r_ros.formats.output_folder import check_output
from fisheye3r_ros.formats.topics import info_topic
from fisheye3r_ros.jobs.exports import chosen_exports
from fisheye3r_ros.nodes.messages import time_message
from fisheye3r_ros.nodes.process import run
from fisheye3r_ros.nodes.reconstruction import ReconstructionNode
from fisheye3r_ros.nodes.subscription import TF, TF_STATIC, message_class

DELIVERY = 30.0  # seconds after which a message that has not reached the node never will


class Player:
    """Publishes a bag's images, CameraInfo, odometry and TF, and /clock. Others, such as commands, stay in the bag."""

    def __init__(self, bag: Bag, node: ReconstructionNode) -> None:
        self._bag, self._logger, self._session = bag, node.get_logger(), node.start()
        self._now = node.get_clock().now
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._cameras = dict(zip(self._session.topics.values(), self._session.rig.cameras, strict=True))
        self._calibration = set(bag.topics_of(CAMERA_INFO)).intersection(map(info_topic, self._cameras))
        # Video is handed over directly, so that its message packages need not be installed.
        self._videos = set(bag.topics_of(*VIDEO_TYPES)).intersection(self._cameras)
        wanted = {*self._cameras, *self._calibration, self._session.odometry.topic} - self._videos
        self._publishers = {}
        for topic, (kind, _) in bag.topics.items():
            name = topic.split("/")[-1]
            if kind == TF_MESSAGE and name in ("tf", "tf_static"):  # a robot's namespace may have moved them
                self._publishers[topic] = node.create_publisher(
                    TFMessage, f"/{name}", TF if name == "tf" else TF_STATIC
                )
            elif topic in wanted:
                self._publishers[topic] = node.create_publisher(message_class(kind), topic, 100)
        self._clock = node.create_publisher(Clock, "/clock", 10)
        self._warnings: list[str] = []

    def await_viewer(self) -> None:
        """TF and ~/points are not latched, so a viewer that DDS has not found yet would miss the start."""
        points, poses = self._session.map_topics.points, self._session.poses
        self._spin_until(lambda: points.get_subscription_count() and poses.tf_is_heard, DELIVERY)

    def play(self) -> None:
        statics = [topic for topic in self._publishers if topic.endswith("tf_static")]
        # The node gets the calibration first, wherever in the bag it was recorded.
        for topic, _, data in self._bag.serialised(statics):
            self._publish(topic, data)
        self._await("its topics", lambda: all(p.get_subscription_count() for p in self._publishers.values()))
        for topic in self._calibration:
            for _, _, data in islice(self._bag.serialised([topic]), 1):
                self._publish(topic, data)

        for topic, recorded, data in self._bag.serialised(self._publishers.keys() - statics | self._videos):
            if topic in self._cameras:
                self._play_image(topic, recorded, data)
            else:
                self._publish(topic, data)
            if self._session.rig.ended:
                self._warnings.append(f"The clock of {topic} jumps back, so the map ends there. Try use_arrival_time.")
                break
        for camera in self._cameras.values():
            camera.finish()
        self._session.drain()
        self._spin_until(lambda: self._session.pipeline.idle)

    def save(self) -> None:
        session, cameras = self._session, self._cameras.values()
        unread = [f"{c.unreadable} frames of {c.name} were left out." for c in cameras if c.unreadable]
        warnings = [*self._bag.warnings, *self._warnings, *unread, *sorted(session.pipeline.run.failures)]
        for warning in warnings:
            self._logger.warning(warning)
        saving = session.save(warnings)
        self._spin_until(lambda: saving.done() and session.pipeline.published)
        session.report()
        # Viewers keep the last map after we have gone.
        session.map_topics.map.wait_for_all_acked(Duration(seconds=DELIVERY))
        if not saving.result().success:
            raise Fisheye3RError(saving.result().message)

    def _play_image(self, topic: str, recorded: int, data: bytes) -> None:
        camera = self._cameras[topic]
        before = camera.received
        self._clock.publish(Clock(clock=time_message(recorded)))
        if self._session.config.input.use_arrival_time:
            self._await("/clock", lambda: self._now().nanoseconds == recorded)
        if self._publish(topic, data):
            self._await(f"an image on {topic}", lambda: camera.received > before)
            self._spin_until(lambda: self._session.pipeline.idle)
        played = sum(camera.received for camera in self._cameras.values())
        total = sum(self._bag.topics[topic].count for topic in self._cameras)
        self._logger.info(f"Frame {played} of {total}.", throttle_duration_sec=10, skip_first=True)

    def _publish(self, topic: str, data: bytes) -> bool:
        self._executor.spin_once(timeout_sec=0)
        try:
            if topic in self._videos:
                self._cameras[topic].take(message_types().deserialize_cdr(data, self._bag.topics[topic].type))
            else:
                self._publishers[topic].publish(deserialize_message(data, self._publishers[topic].msg_type))
        except (RuntimeError, SerdeError):
            if (warning := f"Damaged messages on {topic} were left out.") not in self._warnings:
                self._warnings.append(warning)
            return False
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
    folder = Path(config.node.output_dir).expanduser()
    check_output(folder, config.node.overwrite, chosen_exports(config.node.export))
    return bag_recording(bag, config.input).cameras


def main() -> int:
    parser = argparse.ArgumentParser(prog="replay_node", description="Map a bag with the fisheye3r node, and save it.")
    parser.add_argument("path", metavar="BAG", type=Path, help="a bag's folder, or a .mcap, .db3 or .bag file")
    parser.add_argument("--wait-for-viewer", action="store_true", help="start once TF and ~/points have a subscriber")
    return run(lambda: replay(**vars(parser.parse_args(remove_ros_args()[1:]))))


if __name__ == "__main__":
    sys.exit(main())
