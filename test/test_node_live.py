"""The real node with cameras that publish to it, as a robot's would."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml

pytest.importorskip("rclpy", reason="needs ROS 2")

from node_support import drive, probing
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from fisheye3r_ros.config import load_config, settings
from fisheye3r_ros.formats.messages import stamp_of
from fisheye3r_ros.formats.tum import read_tum
from fisheye3r_ros.nodes.messages import header

ROOT = Path(__file__).parents[1]
SECOND = 10**9
VIEWS = {view.camera: view for view in drive(1).views}


class Robot:
    """Stands still, with a raw camera that has no frame_id, a compressed one, and one that is dead."""

    def __init__(self, probe):
        self.probe, self.clock, self.sent = probe, 1000 * SECOND, 0
        self.front = probe.create_publisher(Image, "/front/image_raw", 5)
        self.left = probe.create_publisher(CompressedImage, "/left/image_raw/compressed", 5)
        self.dead = probe.create_publisher(
            Image, "/right/image_raw", QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
        )

    def shoot(self, stamp=None, damaged=False):
        """Send one instant, and wait until the node has it."""
        if stamp is None:
            stamp = self.clock = self.clock + 5 * SECOND  # long enough for the dead camera to be given up
        rgb = VIEWS["front"].image()
        height, width, _ = rgb.shape
        raw = Image(header=header("", stamp), height=height, width=width, step=3 * width, encoding="rgb8")
        jpeg = CompressedImage(header=header("left_lens", stamp), format="jpeg")
        raw.data.frombytes(rgb.tobytes()[: 100 if damaged else None])
        jpeg.data.frombytes(VIEWS["left"].file.read_bytes()[: 100 if damaged else None])
        self.front.publish(raw)
        self.left.publish(jpeg)
        self.sent += 1
        received = lambda name: self.probe.status(f"camera {name}")["received"] == str(self.sent)  # noqa: E731
        self.probe.wait(lambda: received("front") and received("left"))
        return stamp

    def get_placed(self):
        """Shoot, and return the stamp once the front camera has a pose for it."""
        stamp = self.shoot()
        self.probe.wait(lambda: stamp in self.probe.links()["map", "front_optical"])
        return stamp


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    with probing() as probe:
        robot = Robot(probe)
        topics = "/front/image_raw,/left/image_raw,/right/image_raw"
        probe.start(
            "reconstruction", image_topics=topics, voxel_size=0, windw=3, output_dir=tmp_path_factory.mktemp("o")
        )
        probe.wait(lambda: all(camera.get_subscription_count() for camera in (robot.front, robot.left, robot.dead)))
        probe.wait(lambda: probe.heard["diagnostics"] and probe.count_publishers("/tf"))
        robot.get_placed()
        probe.wait(lambda: probe.heard["map"] and probe.heard["path"] and probe.heard["points"])
        yield robot


def test_types_and_reliability_come_from_the_graph(robot):
    def subscription(topic):
        (info,) = robot.probe.wait(lambda: robot.probe.get_subscriptions_info_by_topic(topic))
        return info.topic_type, info.qos_profile.reliability.name

    assert subscription("/front/image_raw") == ("sensor_msgs/msg/Image", "RELIABLE")
    assert subscription("/left/image_raw/compressed") == ("sensor_msgs/msg/CompressedImage", "RELIABLE")
    assert subscription("/right/image_raw") == ("sensor_msgs/msg/Image", "BEST_EFFORT")


def test_a_silent_camera_and_a_misspelt_parameter_are_named(robot):
    robot.probe.wait(lambda: robot.probe.status("camera right")["message"] == "No images arrive on /right/image_raw.")
    assert "No images arrive on /right/image_raw." in robot.probe.log()
    assert "Unknown setting 'windw'. Did you mean 'window'?" in robot.probe.log()


def test_every_setting_is_a_described_parameter(robot):
    described = robot.probe.call(DescribeParameters, "describe_parameters", names=list(settings())).descriptors
    assert [entry.description for entry in described] == [
        entry.metadata["description"] for entry in settings().values()
    ]


def test_the_rviz_config_matches_the_node(robot):
    view = yaml.safe_load((ROOT / "config/fisheye3r.rviz").read_text())["Visualization Manager"]
    displays = {display["Topic"]["Value"]: display for display in view["Displays"] if "Topic" in display}
    assert set(displays) == {f"/fisheye3r/{name}" for name in ("map", "points", "path", "odometry", "grid", "cameras")}
    markers = robot.probe.listen(MarkerArray, "/fisheye3r/cameras")  # a late subscriber, and no new window
    assert {marker.ns for marker in robot.probe.wait(lambda: markers)[-1].markers} == {"front", "left"}
    for topic, display in displays.items():
        (publisher,) = robot.probe.get_publishers_info_by_topic(topic)
        assert publisher.topic_type.split("/")[-1].replace("OccupancyGrid", "Map") == display["Class"].split("/")[-1]
        for policy in ("Reliability", "Durability"):
            offered = getattr(publisher.qos_profile, policy.lower()).name
            assert display["Topic"][f"{policy} Policy"].upper().replace(" ", "_") == offered
    for topic in ("map", "points", "path", "odometry"):
        display, message = displays[f"/fisheye3r/{topic}"], robot.probe.heard[topic][-1]
        assert message.header.frame_id == view["Global Options"]["Fixed Frame"]
        if "Color Transformer" in display:
            assert display.get("Channel Name", "rgb") in [field.name for field in message.fields]


def test_bad_frames_cost_only_themselves(robot):
    robot.get_placed()
    robot.shoot(damaged=True)
    robot.probe.wait(lambda: "does not fit its 100 bytes" in robot.probe.log())
    robot.shoot(stamp=0)
    robot.shoot(stamp=robot.clock - SECOND // 2)
    assert robot.probe.status("camera left")["out_of_order"] == "1"
    robot.shoot(stamp=SECOND)  # one stray stamp is no rewind
    stamp = robot.get_placed()
    assert np.allclose(robot.probe.links()["map", "front_optical"][stamp][:3, 3], 0, atol=0.02)
    robot.probe.wait(lambda: [robot.probe.status(f"camera {c}")["unreadable"] for c in ("front", "left")] == ["3"] * 2)
    assert "jumped back" not in robot.probe.log()


def test_save_map_replaces_only_its_own_map_and_reset_forgets_it(robot, tmp_path):
    probe = robot.probe
    assert probe.set(output_dir=str(tmp_path)).successful
    assert probe.call(Trigger, "save_map").success
    assert probe.call(Trigger, "save_map").success
    report = (tmp_path / "report.json").read_text()
    assert json.loads(report)["cameras"]["front"]["placed"] >= 1

    assert probe.call(Trigger, "reset").success
    probe.wait(lambda: probe.heard["map"][-1].width == 0 and not probe.heard["path"][-1].poses)
    assert probe.call(Trigger, "save_map").message == "Nothing has been mapped, so nothing was saved."
    robot.get_placed()
    assert "holds an earlier map" in probe.call(Trigger, "save_map").message
    assert (tmp_path / "report.json").read_text() == report


def saved_stamps(folder):
    return [stamp for stamp, _ in read_tum(folder / "trajectory" / "front.tum")]


def test_a_clock_rewind_saves_the_map_and_begins_a_new_one_and_a_looping_bag_saves_it_once(robot, tmp_path):
    probe = robot.probe
    assert probe.set(output_dir=str(tmp_path)).successful
    last = robot.get_placed()
    lap = [500 * SECOND, 500 * SECOND + SECOND // 10, 505 * SECOND]
    for rewinds in (1, 2, 3):
        for stamp in lap:
            robot.shoot(stamp)
        probe.wait(lambda: [stamp_of(pose) for pose in probe.heard["path"][-1].poses] == lap)
        assert probe.log().count("jumped back") == rewinds
    robot.clock = lap[-1]
    probe.wait(lambda: f"has played again. Its map is in {tmp_path}/autosave/2." in probe.log())
    assert sorted(path.name for path in tmp_path.rglob("*") if path.parent.name == "autosave") == ["1", "2"]
    assert saved_stamps(tmp_path / "autosave/1")[-1] == last
    assert saved_stamps(tmp_path / "autosave/2") == lap


def test_ctrl_c_saves_the_map_beside_an_earlier_one(robot, tmp_path):
    probe = robot.probe
    assert probe.set(output_dir=str(tmp_path), overwrite=True).successful
    assert probe.call(Trigger, "save_map").success
    report = (tmp_path / "report.json").read_text()
    last = robot.get_placed()
    assert probe.finish(signal.SIGINT) == 0
    assert "Traceback" not in probe.log()
    assert (tmp_path / "report.json").read_text() == report
    assert saved_stamps(tmp_path / "autosave/1")[-1] == last


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({}, "Set the parameter image_topics"),
        ({"image_topics": "/a b"}, "'/a b' is not a topic"),
        ({"image_topics": "/a", "window": 1}, "'window' must be a whole number of at least 2"),
    ],
)
def test_a_wrong_parameter_gets_one_line(parameters, cause):
    with probing() as probe:
        probe.start("reconstruction", **parameters)
        assert probe.finish() == 1
    (line,) = probe.log().splitlines()
    assert cause in line


def test_the_manual_lists_every_parameter():
    manual = (ROOT / "docs/node.md").read_text()
    assert [name for name in settings() if f"`{name}`" not in manual] == []


def test_the_example_config_is_valid():
    assert load_config(ROOT / "config/left_right_front.yaml").mapping.fisheye_cameras == ("left", "right")
