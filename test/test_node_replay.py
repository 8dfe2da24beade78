"""The real node and network on the bundled drive, heard over DDS and compared with the drive's true geometry."""

import json
import subprocess
import sys
from itertools import pairwise, product

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

pytest.importorskip("rclpy", reason="needs ROS 2")

from nav_msgs.msg import OccupancyGrid, Odometry
from node_support import TYPES, assert_close, drive, probing, read_cloud, recorded, recorded_tf, replay, true_bases
from rclpy.qos import QoSProfile
from rclpy.serialization import serialize_message
from recordings import compressed_image, encoded, video_message
from sensor_msgs.msg import CameraInfo, Image
from visualization_msgs.msg import MarkerArray

from fisheye3r_ros.formats.calibration import lens_from_camera_info
from fisheye3r_ros.formats.messages import ODOMETRY, stamp_of
from fisheye3r_ros.geometry.transforms import compose, from_quaternion, from_step, invert, transform
from fisheye3r_ros.nodes.messages import header, pose_message

SCENE = drive(12)
CAMERAS = sorted(SCENE.mounts)
BASES, MAP_FROM_WORLD = true_bases(SCENE)
DISTANCE = np.linalg.norm(BASES[max(BASES)][:3, 3])


def wheel_odometry(stamp):
    """odom_from_base: from another origin, 20% too long, and veering off."""
    pose = BASES[stamp].copy()
    pose[:3, 3] *= 1.2
    return from_step(np.array([5, -3, 0, 0, 0, 1 + 0.1 * (stamp - min(BASES)) / 1e9])) @ pose


def gauge(first, last):
    """map_from_world and metres per map unit, from the front camera's first and last pose in a map with no scale."""
    true = [view.world_from_camera for view in SCENE.views if view.camera == "front"]
    scale = np.linalg.norm((true[-1] - true[0])[:3, 3]) / np.linalg.norm((last - first)[:3, 3])
    return compose(first[:3, :3], scale * first[:3, 3]) @ invert(true[0]), scale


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
        probe.listen(OccupancyGrid, "/fisheye3r/grid")
        probe.listen(MarkerArray, "/fisheye3r/cameras")
        topics = {"camera_info": CameraInfo, "depth/camera_info": CameraInfo, "depth/image_rect": Image}
        for camera, (topic, kind) in product(CAMERAS, topics.items()):
            probe.listen(kind, f"/fisheye3r/{camera}/{topic}", QoSProfile(depth=100))
        return probe, replay(probe, folder, recorded(SCENE)), folder / "map"


def test_a_static_rig_gets_the_map_above_its_base(on_a_rig):
    links = on_a_rig[0].links()
    assert set(links) == {("map", "base_link")}
    assert_close(links["map", "base_link"], BASES, metres=0.05 * DISTANCE, degrees=2)


def test_the_map_holds_the_true_surfaces_and_is_thinned(on_a_rig):
    probe, report, _ = on_a_rig
    assert 100_000 < probe.heard["map"][-1].width <= 150_000 < report["points"]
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


@pytest.mark.parametrize("camera", CAMERAS)
def test_depth_images_read_as_depth_image_proc_reads_them_lie_on_the_true_surfaces(on_a_rig, camera):
    probe = on_a_rig[0]
    (view,) = (view for view in SCENE.views if view.depth_file and view.camera == camera)
    image = min(probe.heard[f"{camera}/depth/image_rect"], key=lambda image: abs(stamp_of(image) - view.stamp))
    info = next(info for info in probe.heard[f"{camera}/depth/camera_info"] if info.header == image.header)
    assert (image.encoding, image.header.frame_id, any(info.d)) == ("32FC1", f"{camera}_optical", False)
    assert (image.width, image.height, image.step) == (info.width, info.height, 4 * info.width)
    z, (fx, _, cx, _, _, fy, cy, *_) = np.frombuffer(image.data, "<f4").reshape(image.height, -1), info.p
    v, u = np.nonzero(z < 10)
    points = np.stack([(u - cx) / fx, (v - cy) / fy, 0 * u + 1], -1) * z[v, u, None]
    map_from_camera = probe.links()["map", "base_link"][stamp_of(image)] @ SCENE.mounts[camera]
    seen = transform(invert(MAP_FROM_WORLD @ view.world_from_camera) @ map_from_camera, points)
    truth = view.depth()
    pixels = SCENE.lenses[camera].resized(*truth.shape[::-1]).project(seen).astype(np.float32)
    true = cv2.remap(truth, np.nan_to_num(pixels, nan=-9)[::5, None], None, cv2.INTER_NEAREST, borderValue=np.nan)[:, 0]
    errors = np.abs(np.linalg.norm(seen[::5], axis=1) / true - 1)
    assert np.isfinite(errors).sum() > 100
    assert np.nanmedian(errors) < 0.08  # range in the place of depth would be off by 0.15 and more


def test_camera_info_and_frustums_are_those_of_the_lenses(on_a_rig):
    heard = on_a_rig[0].heard
    markers = {marker.ns: marker for marker in heard["cameras"][-1].markers}
    for camera, lens in SCENE.lenses.items():
        info = heard[f"{camera}/camera_info"][-1]
        assert np.allclose(lens_from_camera_info(info).rays(9, 9)[2:7, 2:7], lens.rays(9, 9)[2:7, 2:7], atol=1e-3)
        assert info.header.frame_id == markers[camera].header.frame_id == f"{camera}_optical"
    front, left = (np.array([[p.x, p.y, p.z] for p in markers[camera].points]) for camera in ("front", "left"))
    corners = SCENE.lenses["front"].project(front[front.any(1)])
    assert np.allclose([corners.min(0), corners.max(0)], [[-0.5, -0.5], [639.5, 399.5]], atol=0.01)
    assert left[:, 2].min() < 0  # a fisheye sees behind its image plane


def test_the_grid_is_free_where_the_vehicle_drove(on_a_rig):
    grid = on_a_rig[0].heard["grid"][-1]
    cells, corner = np.reshape(grid.data, (grid.info.height, grid.info.width)), grid.info.origin.position
    driven = np.array([base[:2, 3] for base in BASES.values()])
    columns, rows = ((driven - [corner.x, corner.y]) / grid.info.resolution).astype(int).T
    assert (grid.header.frame_id, set(cells[rows, columns]), set(cells.flat)) == ("map", {0}, {-1, 0, 100})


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
        report = replay(probe, tmp_path, [record for record in recorded(SCENE) if record[0] != "/tf_static"])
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
        replay(probe, tmp_path, [*recorded(SCENE), standing, *odometry])
    links = probe.links()
    assert set(links) == {("map", "odom"), ("odom", "base_link")}
    assert probe.status("odometry")["instants"] == str(len(BASES))
    assert probe.status("mapping")["message"] == "Tracking, in metres. The scale is from the rig's baselines."
    corrections = links["map", "odom"]
    found = {stamp: corrections[stamp] @ wheel_odometry(stamp) for stamp in BASES}
    assert_close(found, BASES, metres=0.05 * DISTANCE, degrees=2)
    assert_true_surfaces(probe.heard["map"][-1])
    assert (max(corrections) - max(BASES)) / 1e9 == pytest.approx(0.2)  # dated ahead by transform_tolerance
    assert any(np.array_equal(corrections[max(corrections)], corrections[stamp]) for stamp in sorted(BASES)[-4:])


def test_an_odometry_topic_makes_one_camera_metric_and_completes_the_tree(tmp_path):
    def on_the_topic(stamp):
        message = Odometry(header=header("odom", stamp), child_frame_id="base_link")
        message.pose.pose = pose_message(from_step(np.array([5, -3, 0, 0, 0, 1])) @ BASES[stamp])
        return "/wheels", stamp + 1, ODOMETRY, serialize_message(message)

    records = [*recorded(SCENE), *map(on_the_topic, BASES)]
    standing = ("/wheels", min(BASES) - 1, *on_the_topic(min(BASES))[2:])
    with probing() as probe:
        report = replay(probe, tmp_path, [standing, *records], image_topics="front", odometry="/wheels")
    assert report["scale_source"] == "odometry"
    assert probe.status("mapping")["message"] == "Tracking, in metres. The scale is from odometry."
    links, last = probe.links(), max(BASES)
    assert ("map", "base_link") not in links
    found = links["map", "odom"][last] @ links["odom", "base_link"][last]
    assert_close({last: found}, {last: BASES[last]}, metres=0.08 * DISTANCE, degrees=3)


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
def test_unstamped_images_and_video_at_different_rates_are_dated_by_the_simulated_clock(tmp_path):
    scene = drive(5)
    records = [record for record in recorded(scene) if "image" not in record[0]]
    messages = []
    for view in scene.views:
        if view.camera == "front":
            ((_, packet),) = encoded([view.image()], "libx264")
            messages.append(("/front/image_raw/foxglove", view.stamp, video_message("foxglove", "h264", packet, 0)))
        elif view.camera == "left" or view.index % 2:
            image = compressed_image(view.image()[..., ::-1], stamp=0)
            messages.append((f"/{view.camera}/image_raw/compressed", view.stamp, image))
    records += [(topic, at, m.__msgtype__, TYPES.serialize_cdr(m, m.__msgtype__)) for topic, at, m in messages]
    with probing() as probe:
        frames = ",".join(f"{camera}_optical" for camera in CAMERAS)
        report = replay(probe, tmp_path, records, use_arrival_time=True, camera_frames=frames)
    assert [report["cameras"][camera]["placed"] for camera in CAMERAS] == [5, 5, 2]
    assert_close(probe.links()["map", "base_link"], dict(list(BASES.items())[:5]), metres=0.05 * DISTANCE, degrees=2)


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
