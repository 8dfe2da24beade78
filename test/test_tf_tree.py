import numpy as np
import pytest
from recordings import link, tf

from fisheye3r_ros.formats.tf_tree import TransformTree, upright
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, compose


@pytest.fixture
def tree():
    tree = TransformTree()
    mast = link("base_link", "mast", (0, 0, 1), yaw=90)
    tree.add(tf(mast, link("mast", "left", (1, 0, 0)), link("/base_link", "/front", (2, 0, 0))), static=True)
    tree.add(tf(link("gimbal", "zoom")), static=True)
    tree.add(tf(link("odom", "base_link", (10, 0, 0)), link("base_link", "gimbal")), static=False)
    return tree


def test_lookups(tree):
    np.testing.assert_allclose(tree.lookup("odom", "left")[:3, 3], (10, 1, 1), atol=1e-12)
    np.testing.assert_allclose(tree.lookup("left", "front")[:3, 3], (-1, -2, -1), atol=1e-12)
    assert tree.lookup("left", "elsewhere") is None


def test_roots(tree):
    assert (tree.root("left"), tree.root("left", static_only=True)) == ("odom", "base_link")
    tree.clear_dynamic()
    assert tree.root("left") == "base_link"


def test_only_rigidly_joined_cameras_have_mounts(tree):
    base, mounts = tree.mounts({"z": "zoom", "l": "left", "f": "front", "u": "unknown"})
    assert (base, list(mounts)) == ("base_link", ["l", "f"])
    np.testing.assert_allclose(mounts["l"][:3, 3], (0, 1, 1), atol=1e-12)
    assert tree.mounts({"u": "unknown"}) == (None, {})


def test_a_rig_that_hangs_from_an_optical_frame_is_stood_upright():
    stereo = {"left": np.eye(4), "right": compose(np.eye(3), np.array([0.1, 0, 0]))}
    stood = upright("left_optical", stereo)
    np.testing.assert_allclose(stood["right"], compose(BODY_FROM_OPTICAL[:3, :3], np.array([0, -0.1, 0])))
    assert upright("base_link", stereo) is stereo
    assert upright("camera_link", stood) is stood


def test_loops_and_broken_links_are_left_out(tree):
    unset = link("base_link", "rear")
    unset.transform.rotation.w = 0.0
    tree.add(tf(link("left", "odom"), unset, link("base_link", "top", (np.nan, 0, 0))), static=True)
    assert [tree.parent(frame) for frame in ("odom", "rear", "top")] == [None] * 3
