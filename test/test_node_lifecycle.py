"""The node under a lifecycle manager, on a robot whose drivers are awkward."""

import json
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2")

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from nav_msgs.msg import OccupancyGrid
from node_support import drive, probing, read_cloud
from plyfile import PlyData
from rclpy.qos import qos_profile_sensor_data
from recordings import encoded
from scipy.spatial import KDTree
from sensor_msgs.msg import CameraInfo, CompressedImage
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from fisheye3r_ros.formats.messages import stamp_of
from fisheye3r_ros.formats.tum import read_tum
from fisheye3r_ros.geometry.lens import described_lens
from fisheye3r_ros.geometry.transforms import from_step, invert, transform
from fisheye3r_ros.nodes.messages import camera_info_message, header, transform_message

SECOND = 10**9
SCENE = drive(1)
VIEWS = {view.camera: view for view in SCENE.views}
ODOM_FROM_BASE = from_step(np.array([5, -3, 0, 0, 0, 1]))
LAG = 2 * SECOND  # of the left camera's clock


class Robot:
    """Stands still. Its front camera sends H.264, its /tf_static is volatile and its /tf is best-effort."""

    def __init__(self, probe):
        self.probe, self.clock = probe, 1000 * SECOND
        self.images = {c: probe.create_publisher(CompressedImage, f"/{c}/image_raw/compressed", 5) for c in VIEWS}
        self.infos = {camera: probe.create_publisher(CameraInfo, f"/{camera}/camera_info", 5) for camera in VIEWS}
        self.static = probe.create_publisher(TFMessage, "/tf_static", 5)
        self.tf = probe.create_publisher(TFMessage, "/tf", qos_profile_sensor_data)
        self.packets = iter(encoded([VIEWS["front"].image()] * 40, "libx264"))

    def state(self):
        return self.probe.call(GetState, "get_state").current_state.label

    def change(self, name):
        """As Nav2's manager does it: by number."""
        transition = Transition(id=getattr(Transition, f"TRANSITION_{name.upper()}"))
        return self.probe.call(ChangeState, "change_state", transition=transition).success

    def activate(self):
        assert self.change("activate")
        self.probe.wait(lambda: all(p.get_subscription_count() for p in [*self.images.values(), *self.infos.values()]))
        self.probe.wait(lambda: self.tf.get_subscription_count() and self.probe.status("camera front")["received"])
        mounts = [transform_message("base_link", f"{c}_optical", 0, mount) for c, mount in SCENE.mounts.items()]
        self.static.publish(TFMessage(transforms=mounts))
        for camera, publisher in self.infos.items():
            publisher.publish(camera_info_message(SCENE.lenses[camera], header("", 0)))

    def shoot(self, cameras=tuple(VIEWS)):
        self.clock += SECOND // 5
        before = {camera: self.probe.status(f"camera {camera}")["received"] for camera in cameras}
        self.tf.publish(TFMessage(transforms=[transform_message("odom", "base_link", self.clock, ODOM_FROM_BASE)]))
        for camera in cameras:
            image = CompressedImage(header=header(f"{camera}_optical", self.clock - LAG * (camera == "left")))
            image.format = "h264" if camera == "front" else "jpeg"
            image.data.frombytes(next(self.packets)[1] if camera == "front" else VIEWS[camera].file.read_bytes())
            self.images[camera].publish(image)
        self.probe.wait(lambda: all(self.probe.status(f"camera {c}")["received"] != before[c] for c in cameras))

    def get_placed(self, **options):
        """Shoot until a stamp has a pose, and return it. A video decoder holds a few frames back."""
        start = self.clock
        while not (placed := [stamp_of(pose) for pose in self.probe.heard["odometry"] if stamp_of(pose) > start]):
            self.shoot(**options)
            self.probe.wait(lambda: self.probe.status("mapping")["idle"] == "True")
        return placed[-1]


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    masks = tmp_path_factory.mktemp("masks")
    mask = np.zeros((100, 100), np.uint8)
    mask[:, :50] = 255
    cv2.imwrite(str(masks / "right.png"), mask)
    with probing() as probe:
        robot = Robot(probe)
        robot.folder = tmp_path_factory.mktemp("map")
        probe.start("reconstruction", autostart=False, masks=masks, time_offsets="left=2", output_dir=robot.folder)
        yield robot


def test_it_waits_for_its_manager_and_survives_wrong_requests(robot):
    probe = robot.probe
    assert robot.state() == "unconfigured"
    assert probe.call(Trigger, "save_map").message == "The node is not configured."
    assert not robot.change("activate")
    assert not robot.change("configure")
    assert "Set the parameter image_topics" in probe.log()
    assert "at most 128" in probe.set(window=500).reason
    assert probe.set(image_topics=[f"/{camera}/image_raw" for camera in VIEWS]).successful
    assert robot.change("configure")
    assert robot.state() == "inactive"
    assert "only change while unconfigured" in probe.set(window=5).reason
    probe.wait(lambda: probe.status("mapping")["message"] == "Inactive.")
    assert not any(publisher.get_subscription_count() for publisher in robot.images.values())


def test_once_active_it_maps_with_video_offsets_masks_and_unusual_tf(robot):
    probe = robot.probe
    robot.activate()
    stamp = robot.get_placed()
    probe.wait(lambda: stamp in probe.links()["map", "odom"])
    assert np.allclose(probe.links()["map", "odom"][stamp] @ ODOM_FROM_BASE, np.eye(4), atol=0.03)
    probe.wait(lambda: probe.heard["map"] and probe.status("mapping")["scale_source"] == "rig")
    # The front's decoder holds frames back, so one of those may come too late. The offset must cost none.
    assert [probe.status(f"camera {camera}")["out_of_order"] for camera in ("left", "right")] == ["0", "0"]
    points, _, cameras = read_cloud(probe.heard["map"][-1])
    assert set(cameras) == {0, 1, 2}
    seen = transform(invert(SCENE.mounts["right"]), points[cameras == list(VIEWS).index("right")])
    assert np.quantile(seen[:, 0] / np.linalg.norm(seen, axis=1), 0.99) < 0.05  # the left half of its image
    assert "incompatible QoS" not in probe.log()


def test_a_late_subscriber_gets_the_grid(robot):
    grids = robot.probe.listen(OccupancyGrid, "/fisheye3r/grid")
    assert robot.probe.wait(lambda: grids)[-1].info.resolution == pytest.approx(0.05)


def test_map_saver_writes_what_the_node_publishes(robot, tmp_path):
    for package in ("cv_bridge", "sensor_msgs_py", "tf_transformations"):
        pytest.importorskip(package, reason=f"map_saver needs the ROS package {package}")
    probe = robot.probe
    no_torch = "import sys; from fisheye3r_ros.nodes.map_saver import main; sys.exit(main() or 'torch' in sys.modules)"
    saver = subprocess.Popen([sys.executable, "-c", no_torch, "--ros-args", "-p", f"output_dir:={tmp_path}"])
    mounts = [transform_message("base_link", f"{c}_optical", 0, mount) for c, mount in SCENE.mounts.items()]
    timer = probe.create_timer(0.2, lambda: robot.static.publish(TFMessage(transforms=mounts)))
    probe.wait(lambda: saver.poll() is not None)
    probe.destroy_timer(timer)
    assert saver.returncode == 0
    points, colours, _ = read_cloud(probe.heard["map"][-1])
    vertices = PlyData.read(tmp_path / "cloud.ply")["vertex"]
    assert np.array_equal([vertices[name] for name in ("x", "y", "z", "red", "green", "blue")], [*points.T, *colours.T])
    assert np.allclose(read_tum(tmp_path / "trajectory/left.tum")[-1][1], SCENE.mounts["left"], atol=0.03)
    lens = described_lens(json.loads((tmp_path / "report.json").read_text())["cameras"]["left"]["lens"])
    seen = np.load(next((tmp_path / "depth/left").iterdir()))[..., None] * lens.rays()
    seen = transform(SCENE.mounts["left"], seen[np.isfinite(seen).all(-1)])
    assert np.median(KDTree(points).query(seen)[0]) < 0.2
    assert (tmp_path / "nav2/map.pgm").exists()


def test_a_camera_that_dies_is_named_within_five_reports_and_the_others_go_on(robot):
    probe = robot.probe
    robot.shoot()
    reports = len(probe.heard["diagnostics"])
    probe.wait(lambda: probe.status("camera right")["message"] == "No images arrive on /right/image_raw/compressed.")
    assert len(probe.heard["diagnostics"]) - reports <= 4
    robot.get_placed(cameras=["front", "left"])


def test_inactive_it_neither_listens_nor_publishes_and_it_keeps_the_map(robot):
    probe = robot.probe
    assert robot.change("deactivate")
    probe.wait(lambda: not any(publisher.get_subscription_count() for publisher in robot.images.values()))
    probe.wait(lambda: probe.status("mapping")["message"] == "Inactive.")
    sent, reports = len(probe.links()["map", "odom"]), len(probe.heard["diagnostics"])
    robot.clock += SECOND
    robot.tf.publish(TFMessage(transforms=[transform_message("odom", "base_link", robot.clock, ODOM_FROM_BASE)]))
    probe.wait(lambda: len(probe.heard["diagnostics"]) > reports + 1)
    assert len(probe.links()["map", "odom"]) == sent
    robot.activate()
    stamp = robot.get_placed(cameras=["left", "right"])
    probe.wait(lambda: stamp_of(probe.heard["path"][-1]) >= stamp)
    assert stamp_of(probe.heard["path"][-1].poses[0]) < 1001 * SECOND


def test_cleanup_saves_the_map_and_it_can_be_configured_anew(robot):
    probe = robot.probe
    assert robot.change("deactivate")
    assert robot.change("cleanup")
    assert json.loads((robot.folder / "report.json").read_text())["metric"]
    probe.wait(lambda: not probe.count_publishers("/fisheye3r/map") and not robot.static.get_subscription_count())
    assert probe.set(load_map=str(robot.folder)).successful
    maps = len(probe.heard["map"])
    assert robot.change("configure")
    robot.activate()
    probe.wait(lambda: "loaded map is not recognised yet" in probe.status("mapping")["message"])
    assert probe.wait(lambda: probe.heard["map"][maps:])[-1].width > 1000


def test_sigterm_saves_what_was_seen_since(robot):
    for _ in range(2):
        robot.shoot(["left", "right"])
    robot.probe.wait(lambda: int(robot.probe.status("mapping")["tracked"]))
    assert robot.probe.finish(signal.SIGTERM) == 0
    assert (robot.folder / "autosave/1/report.json").exists()
    assert "Traceback" not in robot.probe.log()
