"""A lap of a rendered hall through the node, with wheels that drift and a blackout, and a restart in the saved map."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2")

from node_support import probing, recorded, recorded_tf, replay, true_bases

from fisheye3r_ros.formats.images import write_image
from fisheye3r_ros.formats.messages import stamp_of
from fisheye3r_ros.formats.scene import read_scene
from fisheye3r_ros.formats.tf_tree import pose_of, rigid_pose
from fisheye3r_ros.geometry.transforms import from_step, invert, stretched

pytestmark = pytest.mark.slow
BLACKOUT = range(35, 60)  # five seconds


def wheels(bases):
    """odom_from_base from the first pose on: 2% too long, and veering by 0.05 degrees a metre."""
    poses = {min(bases): np.eye(4)}
    for earlier, later in pairwise(bases):
        step = invert(bases[earlier]) @ bases[later]
        veer = from_step(np.array([0, 0, 0, 0, 0, np.radians(0.05) * np.linalg.norm(step[:3, 3])]))
        poses[later] = poses[earlier] @ stretched(step, 1.02) @ veer
    return poses


def drive_through(scene, odometry, folder, **parameters):
    links = [recorded_tf("odom", "base_link", stamp, pose) for stamp, pose in odometry.items()]
    standing = recorded_tf("odom", "base_link", min(odometry) - 10**8, odometry[min(odometry)])
    with probing() as probe:
        return probe, replay(probe, folder, [*recorded(scene), standing, *links], **parameters)


def present_poses(probe):
    """map_from_base at each odometry stamp, from the map to odom that was valid then and came by the next but one."""
    links = [link for message in probe.heard["tf"] for link in message.transforms]
    places = [index for index, link in enumerate(links) if link.child_frame_id == "base_link"]
    poses = {}
    for place, deadline in zip(places, places[2:], strict=False):
        stamp = stamp_of(links[place])
        valid = [link for link in links[:deadline] if link.child_frame_id == "odom" and stamp_of(link) >= stamp]
        poses[stamp] = pose_of(min(valid, key=stamp_of)) @ pose_of(links[place]) if valid else None
    return poses


def distances(found, true):
    return np.array([np.linalg.norm((found[stamp] - true[stamp])[:3, 3]) for stamp in found])


@pytest.fixture(scope="module")
def hall(shared):
    return read_scene(shared / "data" / "rendered_hall")


@pytest.fixture(scope="module")
def lap(hall, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lap")
    for camera, lens in hall.lenses.items():
        write_image(folder / f"{camera}.jpg", np.zeros((lens.height, lens.width, 3), np.uint8))
    views = [replace(v, file=folder / f"{v.camera}.jpg") if v.index in BLACKOUT else v for v in hall.views]
    return *drive_through(replace(hall, views=views), wheels(true_bases(hall)[0]), folder), folder / "map"


def test_the_base_is_in_the_map_at_the_present_time_throughout_and_beats_the_odometry(hall, lap):
    bases, poses = true_bases(hall)[0], dict(list(present_poses(lap[0]).items())[4:])
    assert len(poses) > 80
    assert [stamp for stamp, pose in poses.items() if pose is None] == []
    ours, theirs = distances(poses, bases), distances({stamp: wheels(bases)[stamp] for stamp in poses}, bases)
    print(f"Mean, last error: {ours.mean():.3f}, {ours[-1]:.3f} m. Odometry: {theirs.mean():.3f}, {theirs[-1]:.3f} m")
    assert ours.mean() < theirs.mean()
    assert ours[-1] < theirs[-1] / 2


def test_the_blackout_is_reported_and_leaves_the_map_in_one_piece(hall, lap):
    probe, report, _ = lap
    assert report["segments"] == 1
    assert all(camera["placed"] >= 90 - len(BLACKOUT) - 2 for camera in report["cameras"].values())
    dark = {view.stamp for view in hall.views if view.index in BLACKOUT}
    assert not dark.intersection(map(stamp_of, probe.heard["odometry"]))


def test_the_path_holds_both_sides_of_the_blackout_as_the_map_has_them(hall, lap):
    probe = lap[0]
    path = {stamp_of(p): rigid_pose(p.pose.position, p.pose.orientation) for p in probe.heard["path"][-1].poses}
    assert (min(path), max(path)) == (hall.views[0].stamp, hall.views[-1].stamp)
    assert distances(path, true_bases(hall)[0]).max() < 0.15


def test_a_restarted_node_finds_itself_in_the_saved_map(hall, lap, tmp_path):
    stretch = replace(hall, views=[view for view in hall.views if 15 <= view.index < 30])
    bases = true_bases(hall)[0]
    probe, _ = drive_through(stretch, wheels(true_bases(stretch)[0]), tmp_path, load_map=lap[2])
    poses = {stamp: pose for stamp, pose in present_poses(probe).items() if pose is not None and stamp in bases}
    print(f"{len(poses)} poses, within {distances(poses, bases).max():.3f} m")
    assert len(poses) >= 7
    assert distances(poses, bases).max() < 0.1
