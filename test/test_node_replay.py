"""The real node and network on the bundled drive, heard over DDS and compared with the drive's true geometry."""

import json
import subprocess
import sys
from itertools import pairwise

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

pytest.importorskip("rclpy", reason="needs ROS 2")

from node_support import drive, probing, read_cloud
from rclpy.serialization import serialize_message
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from tf2_msgs.msg import TFMessage

from fisheye3r_ros.formats.messages import TF_MESSAGE, stamp_of
from fisheye3r_ros.formats.scene_bag import scene_messages
from fisheye3r_ros.geometry.transforms import compose, from_quaternion, from_step, invert, transform
from fisheye3r_ros.nodes.messages import transform_message

SCENE = drive(12)
CAMERAS = sorted(SCENE.mounts)
TYPES = get_typestore(Stores.ROS2_JAZZY)
# The true pose of the base at each stamp, in a map that starts at the base.
BASES = {view.stamp: view.world_from_camera @ invert(SCENE.mounts[view.camera]) for view in SCENE.views}
MAP_FROM_WORLD = invert(BASES[min(BASES)])
BASES = {stamp: MAP_FROM_WORLD @ base for stamp, base in BASES.items()}
DISTANCE = np.linalg.norm(BASES[max(BASES)][:3, 3])


def wheel_odometry(stamp):
    """odom_from_base: from another origin, 20% too long, and veering off."""
    pose = BASES[stamp].copy()
    pose[:3, 3] *= 1.2
    return from_step(np.array([5, -3, 0, 0, 0, 1 + 0.1 * (stamp - min(BASES)) / 1e9])) @ pose


def recorded(scene=SCENE):
    """The topic, time of recording, type and bytes of each message."""
    messages = scene_messages(scene, calibrated=True)
    return [(topic, stamp, m.__msgtype__, TYPES.serialize_cdr(m, m.__msgtype__)) for topic, stamp, m in messages]


def recorded_tf(parent, child, stamp, pose):
    """Recorded just after the images of that stamp, so the node has to wait for it."""
    message = TFMessage(transforms=[transform_message(parent, child, stamp, pose)])
    return "/tf", stamp + 1, TF_MESSAGE, serialize_message(message)


def replay(probe, folder, records):
    with Writer(folder / "bag", version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        kinds = {topic: kind for topic, _, kind, _ in records}
        connections = {topic: bag.add_connection(topic, kind, typestore=TYPES) for topic, kind in kinds.items()}
        for topic, stamp, _, data in sorted(records, key=lambda record: record[1]):
            bag.write(connections[topic], stamp, data)
    probe.start("replay", folder / "bag", "--wait-for-viewer", output_dir=folder / "map", map_points=150_000)
    assert probe.finish() == 0, probe.log()
    return json.loads((folder / "map" / "report.json").read_text())


def gauge(first, last):
    """map_from_world and metres per map unit, from the front camera's first and last pose in a map with no scale."""
    true = [view.world_from_camera for view in SCENE.views if view.camera == "front"]
    scale = np.linalg.norm((true[-1] - true[0])[:3, 3]) / np.linalg.norm((last - first)[:3, 3])
    return compose(first[:3, :3], scale * first[:3, 3]) @ invert(true[0]), scale


def assert_close(found, true, metres, degrees):
    """Both are {key: pose}."""
    assert found.keys() >= true.keys()
    errors = np.array([invert(true[key]) @ found[key] for key in true])
    assert np.linalg.norm(errors[:, :3, 3], axis=1).max() < metres
    assert np.degrees(Rotation.from_matrix(errors[:, :3, :3]).magnitude()).max() < degrees


def assert_true_surfaces(message, map_from_world=MAP_FROM_WORLD, scale=1.0):
    """What each camera truly saw nearby is in the cloud: at its place, and in its colour."""
    points, colours, cameras = read_cloud(message)
    assert message.header.frame_id == "map"
    assert set(cameras) == {0, 1, 2}
    tree = KDTree(points * scale)
    views = [view for view in SCENE.views if view.depth_file]
    assert len(views) == 3
    for view in views:
        depth = view.depth()
        near = (depth > 2.5) & (depth < 10)  # past the vehicle's own body
        seen = (SCENE.lenses[view.camera].rays(*depth.shape) * depth[..., None])[near]
        distances, nearest = tree.query(transform(map_from_world @ view.world_from_camera, seen))
        assert np.median(distances / depth[near]) < 0.05, view.camera
        image = cv2.resize(view.image(), depth.shape[::-1], interpolation=cv2.INTER_AREA)
        error, swapped = (np.abs(colours[nearest] - i[near].astype(float)).mean() for i in (image, image[..., ::-1]))
        assert error < min(30, swapped), view.camera


@pytest.fixture(scope="module")
def on_a_rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    with probing() as probe:
        return probe, replay(probe, folder, recorded()), folder / "map"


def test_a_static_rig_gets_the_map_above_its_base(on_a_rig):
    links = on_a_rig[0].links()
    assert set(links) == {("map", "base_link")}
    assert_close(links["map", "base_link"], BASES, metres=0.05 * DISTANCE, degrees=2)


def test_the_map_holds_the_true_surfaces_and_is_thinned(on_a_rig):
    probe, report, _ = on_a_rig
    assert probe.heard["map"][-1].width == min(150_000, report["points"])
    assert_true_surfaces(probe.heard["map"][-1])


def test_the_camera_field_tells_left_from_right(on_a_rig):
    window = on_a_rig[0].heard["points"][-1]
    points, _, cameras = read_cloud(window)
    local = transform(invert(BASES[stamp_of(window)]), points)
    front, left, right = (np.median(local[cameras == index], axis=0) for index in range(3))
    assert right[1] < -1 < 1 < left[1]
    assert front[0] > max(left[0], right[0])


def test_odometry_and_path_follow_the_base_forwards(on_a_rig):
    odometry, path = on_a_rig[0].heard["odometry"], on_a_rig[0].heard["path"][-1]
    assert {(message.header.frame_id, message.child_frame_id) for message in odometry} == {("map", "base_link")}
    assert all(stamp_of(earlier) < stamp_of(later) for earlier, later in pairwise(odometry))
    steps = [np.linalg.norm((b - a)[:3, 3]) for a, b in pairwise(BASES.values())]
    speed = np.median([message.twist.twist.linear.x for message in odometry])
    assert speed == pytest.approx(np.median(steps) / 0.2, rel=0.1)
    assert [stamp_of(pose) for pose in path.poses] == list(BASES)
    positions = [[getattr(pose.pose.position, axis) for axis in "xyz"] for pose in path.poses]
    assert np.allclose(positions, [base[:3, 3] for base in BASES.values()], atol=0.05 * DISTANCE)


def test_replay_drops_no_frame_and_saves_the_map(on_a_rig):
    probe, report, folder = on_a_rig
    assert [(report["cameras"][name]["frames"], report["cameras"][name]["placed"]) for name in CAMERAS] == [
        (12, 12)
    ] * 3
    assert report["metric"]
    assert probe.status("mapping")["dropped"] == "0"
    assert (folder / "cloud.ply").stat().st_size > 15 * report["points"] > 0


def test_replay_refuses_to_replace_an_earlier_map(on_a_rig):
    folder = on_a_rig[2]
    before = (folder / "report.json").read_bytes()
    with probing() as probe:
        probe.start("replay", folder.parent / "bag", output_dir=folder)
        assert probe.finish() == 1
    assert len(probe.log().splitlines()) == 1
    assert "holds an earlier map" in probe.log()
    assert (folder / "report.json").read_bytes() == before


def test_with_no_tf_each_optical_frame_hangs_from_the_map(tmp_path):
    with probing() as probe:
        report = replay(probe, tmp_path, [record for record in recorded() if record[0] != "/tf_static"])
    links = probe.links()
    assert set(links) == {("map", f"{camera}_optical") for camera in CAMERAS}
    assert not report["metric"]
    found = {(camera, stamp): pose for camera in CAMERAS for stamp, pose in links["map", f"{camera}_optical"].items()}
    true = {(view.camera, view.stamp): view.world_from_camera for view in SCENE.views}
    map_from_world, scale = gauge(found["front", min(BASES)], found["front", max(BASES)])
    for pose in found.values():
        pose[:3, 3] *= scale
    assert map_from_world[2, 2] > np.cos(np.radians(10))  # z is up
    assert found.keys() == true.keys()
    assert_close(found, {key: map_from_world @ pose for key, pose in true.items()}, metres=0.15 * DISTANCE, degrees=4)
    # The last map follows the last adjustment, as the saved trajectory does.
    saved = np.loadtxt(tmp_path / "map" / "trajectory" / "front.tum")[[0, -1]]
    assert_true_surfaces(probe.heard["map"][-1], *gauge(*from_quaternion(saved[:, 1:4], saved[:, 4:])))


def test_under_odom_the_map_corrects_the_odometry(tmp_path):
    odometry = [recorded_tf("odom", "base_link", stamp, wheel_odometry(stamp)) for stamp in BASES]
    standing = recorded_tf("odom", "base_link", min(BASES) - 10**8, wheel_odometry(min(BASES)))
    with probing() as probe:
        replay(probe, tmp_path, [*recorded(), standing, *odometry])
    links = probe.links()
    assert set(links) == {("map", "odom"), ("odom", "base_link")}
    corrections = links["map", "odom"]
    found = {stamp: corrections[stamp] @ wheel_odometry(stamp) for stamp in BASES}
    assert_close(found, BASES, metres=0.05 * DISTANCE, degrees=2)
    assert_true_surfaces(probe.heard["map"][-1])
    assert (max(corrections) - max(BASES)) / 1e9 == pytest.approx(0.2)  # dated ahead by transform_tolerance
    assert any(np.array_equal(corrections[max(corrections)], corrections[stamp]) for stamp in sorted(BASES)[-2:])


@pytest.mark.slow
def test_it_stays_silent_where_another_node_publishes_the_map(tmp_path):
    theirs = [
        recorded_tf(*frames, min(BASES) - 10**8, np.eye(4)) for frames in [("map", "odom"), ("odom", "base_link")]
    ]
    with probing() as probe:
        replay(probe, tmp_path, [*recorded(drive(2)), *theirs])
    assert [len(stamps) for stamps in probe.links().values()] == [1, 1]
    assert "Another node already publishes map to odom" in probe.log()
    assert probe.heard["map"][-1].header.frame_id == "fisheye3r_map"


@pytest.mark.slow
def test_a_bag_with_a_damaged_message_and_a_rewind_is_mapped_up_to_it(tmp_path):
    records = recorded(drive(9))
    topic, stamp, kind, data = records[-1]
    again = [(topic, stamp + 10**10, kind, data) for topic, stamp, kind, data in recorded(drive(3))]
    with probing() as probe:
        report = replay(probe, tmp_path, [*records, (topic, stamp + 1, kind, data[:40]), *again])
    assert [report["cameras"][camera]["placed"] for camera in CAMERAS] == [9, 9, 9]
    assert f"Damaged messages on {topic} were left out." in report["warnings"]
    assert any("jumps back" in warning for warning in report["warnings"])


@pytest.mark.slow
def test_the_demo_maps_both_samples(tmp_path):
    command = [sys.executable, "-m", "fisheye3r_ros.nodes.demo"]
    demo = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert demo.returncode == 0, demo.stderr
    assert "30 transforms (map -> gopro_optical)" in demo.stdout
    assert "24 transforms (map -> base_link)" in demo.stdout
    for name in ("walk", "drive"):
        report = json.loads((tmp_path / "out" / name / "report.json").read_text())
        assert all(camera["placed"] == camera["frames"] for camera in report["cameras"].values())
        assert (tmp_path / "out" / name / "cloud.ply").stat().st_size > 15 * report["points"] > 500_000
        assert cv2.imread(str(tmp_path / "out" / name / "preview.png")).std() > 20
