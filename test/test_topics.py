import pytest

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.topics import camera_name, choose_cameras, info_topic, name_cameras, optical_frames

ROBOT = [
    "/left/image_raw/compressed",
    "/left/image_raw",
    "/left/image_rect",
    "/left/compressed_image",
    "/right/image_raw/ffmpeg",
    "/left/image_mono",
    "/right/image_rect_color",
    "/right/image_raw/compressed",
    "/realsense/infra1/image_rect_raw",
    "/realsense/depth/image_rect_raw",
    "/realsense/aligned_depth_to_color/image_raw",
    "/realsense/color/image_raw/compressedDepth",
    "/yolo/debug_image",
]


@pytest.mark.parametrize(
    ("topic", "name", "info"),
    [
        ("/left/image_raw/compressed", "left", "/left/camera_info"),
        ("/camera/fisheye1/image", "camera_fisheye1", "/camera/fisheye1/camera_info"),
        ("/left/image_raw/foxglove", "left", "/left/camera_info"),
        ("/image_raw", "camera", "/camera_info"),
        ("front/image_rect", "front_image_rect", "front/camera_info"),
    ],
)
def test_names(topic, name, info):
    assert (camera_name(topic), info_topic(topic)) == (name, info)


def test_each_physical_camera_is_chosen_once():
    assert choose_cameras(ROBOT) == {
        "left": "/left/image_raw",
        "realsense_infra1_image_rect_raw": "/realsense/infra1/image_rect_raw",
        "right": "/right/image_raw/compressed",
    }


def test_cameras_are_wanted_by_name_or_topic():
    chosen = choose_cameras(ROBOT, ["right", "/left/image_raw/compressed"])
    assert list(chosen.items()) == [("right", "/right/image_raw/compressed"), ("left", "/left/image_raw/compressed")]
    assert choose_cameras(ROBOT, ["/right/image_raw"]) == {"right": "/right/image_raw/compressed"}
    with pytest.raises(Fisheye3RError, match=r"'rear'.*left \(/left/image_raw\)"):
        choose_cameras(ROBOT, ["rear"])


def test_names_are_unique_and_are_no_paths():
    assert list(name_cameras(["/a/b/image", "/a_b/image", "/../image", "/x\\y/image"])) == ["a_b", "a_b_2", "_.", "x_y"]


def test_an_empty_or_shared_frame_is_replaced():
    frames = optical_frames({"a": "/cam_a", "b": "camera", "c": "camera", "d": ""})
    assert frames == {"a": "cam_a", "b": "b_optical", "c": "c_optical", "d": "d_optical"}
