"""The figures of docs/compact.md: `pytest test/test_compact_accuracy.py -s` prints them."""

import json

import cv2
import numpy as np
import pytest

import fisheye3r_ros
from fisheye3r_ros.formats.scene import read_scene
from fisheye3r_ros.geometry.metrics import abs_rel, degrees_between, pair_errors, pose_auc

pytestmark = pytest.mark.slow

# Guards against regression, just above the measured AbsRel and ray error in degrees.
LIMITS = {
    "sevenscenes_kitchen": (0.11, 3),
    "slambook_room": (0.125, 5.5),
    "tum_fr1_rpy": (0.12, 4.5),
    "nuscenes_instant": (0.2, 8),
    "kitti360_front": (0.16, 11.5),
    "pandaset_street": (0.21, 6),
    "aria_adt_kitchen": (0.28, 3.5),
    "kitti360_fisheye_single": (0.22, 4),
    "gopro_walk": (None, 5.5),
    "robot_floor_front": (None, 7),
    "aria_gen2_office": (None, 3.5),
    "woodscape_street": (None, 6.5),
    "avm_cart": (None, 5.5),
    "t265_office": (None, 2.5),
    "stereo_fisheye_lab": (None, 3.5),
    "sphere_hall": (None, 5.5),
    "sweepnet_indoor": (None, 6.5),
}


@pytest.fixture(scope="module")
def model():
    return fisheye3r_ros.load("compact", precision="float32")


def description(folder):
    return json.loads((folder / "scene.json").read_text())


def some(items, count):
    return items[:: -(-len(items) // count)]


def single_frame_errors(model, folder, with_tokens):
    """Means over up to 12 frames: AbsRel after one median scale, that scale, and the ray error."""
    scene, cameras, rows = read_scene(folder), description(folder)["cameras"], []
    for view in some([view for view in scene.views if view.depth_file] or scene.views, 12):
        camera, truth = cameras[view.camera], view.depth()
        prediction = model([view.image()], fisheye=[camera["fisheye"] and with_tokens])
        ray_error = degrees_between(prediction.rays[0], scene.lenses[view.camera].rays(*prediction.depth[0].shape))
        if "mask" in camera:
            mask = cv2.imread(str(folder / camera["mask"]), cv2.IMREAD_GRAYSCALE)
            ray_error[cv2.resize(mask, ray_error.shape[::-1]) < 255] = np.nan
        absrel = scale = np.nan
        if truth is not None:
            absrel, scale = abs_rel(cv2.resize(prediction.depth[0], truth.shape[::-1]), truth)
        rows.append((absrel, scale, np.nanmean(ray_error)))
    return np.mean(rows, axis=0)


@pytest.mark.parametrize("name", LIMITS)
def test_single_real_frames(model, shared, name):
    folder = shared / "data" / name
    absrel, scale, rays = single_frame_errors(model, folder, with_tokens=True)
    print(f"\n{name}: AbsRel {absrel:.3f}, scale {scale:.2f}, rays {rays:.1f}")
    if any(camera["fisheye"] for camera in description(folder)["cameras"].values()):
        plain_absrel, _, plain_rays = single_frame_errors(model, folder, with_tokens=False)
        print(f"  without tokens: AbsRel {plain_absrel:.3f}, rays {plain_rays:.1f}")
        assert rays < plain_rays
    most_absrel, most_rays = LIMITS[name]
    assert most_absrel is None or absrel < most_absrel
    assert rays < most_rays


def test_camera_type_of_real_frames(model, shared):
    right = {}
    for file in sorted((shared / "data").glob("*/scene.json")):
        about, views = description(file.parent), read_scene(file.parent).views
        for name, camera in about["cameras"].items() if about["real"] is True else ():
            images = [view.image() for view in some([view for view in views if view.camera == name], 8)]
            right[about["name"], name, camera["fisheye"]] = (model.fisheye_probability(images) > 0.5) == camera[
                "fisheye"
            ]
    for fisheye in (False, True):
        frames = np.concatenate([calls for key, calls in right.items() if key[2] == fisheye])
        print(f"\nfisheye {fisheye}: {frames.sum()} of {len(frames)} frames right")
    print(
        f"of {len(right)} cameras, with errors:", {key: calls.mean() for key, calls in right.items() if not calls.all()}
    )
    assert np.concatenate(list(right.values())).mean() > 0.95
    assert all(calls.mean() > 0.5 for calls in right.values())


@pytest.mark.parametrize(
    ("name", "least"),
    [("rendered_hall", 0.6), ("rendered_street", 0.53), ("sevenscenes_kitchen", 0.25), ("gopro_walk", 0.75)],
)
def test_poses_of_four_instants(model, shared, name, least):
    folder, errors = shared / "data" / name, []
    views, cameras = read_scene(folder).views, description(folder)["cameras"]
    for start in some(range(0, len(views) - 3 * len(cameras), len(cameras)), 8):
        window = views[start : start + 4 * len(cameras)]
        poses = model([view.image() for view in window], fisheye=[cameras[v.camera]["fisheye"] for v in window]).poses
        errors.extend(pair_errors(poses, np.array([view.world_from_camera for view in window])))
    auc = pose_auc(np.array(errors))
    print(f"\n{name}: AUC@30 {auc:.2f}, median rotation and direction errors {np.median(errors, axis=0).round(1)}")
    assert auc >= least
