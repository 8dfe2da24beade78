import numpy as np
import pytest
from recordings import camera_info

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.calibration import lens_from_camera_info
from fisheye3r_ros.formats.calibration_files import read_calibration
from fisheye3r_ros.geometry.lens import KannalaBrandt, Pinhole

ROS_YAML = """\
image_width: 640
image_height: 480
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: [400.5, 0, 320, 0, 410, 240, 0, 0, 1]
distortion_model: equidistant
distortion_coefficients:
  rows: 1
  cols: 4
  data: [0.1, -2e-2, 0, 0]
projection_matrix:
  rows: 3
  cols: 4
  data: [300, 0, 330, 0, 0, 310, 250, 0, 0, 0, 1, 0]
"""
CAMCHAIN = """\
cam0:
  camera_model: pinhole
  intrinsics: [400.5, 410, 320, 240]
  distortion_model: equidistant
  distortion_coeffs: [0.1, -2e-2, 0, 0]
  resolution: [640, 480]
  rostopic: /left/image_raw
cam1:
  T_cn_cnm1:
  - [1, 0, 0, -0.12]
  - [0, 1, 0, 0]
  - [0, 0, 1, 0]
  - [0, 0, 0, 1]
  camera_model: pinhole
  intrinsics: [500, 500, 321, 241]
  distortion_model: radtan
  distortion_coeffs: [-0.2, 0.05, 0.001, 0.002]
  resolution: [640, 480]
  rostopic: /right/image_raw
"""
FISHEYE = KannalaBrandt(640, 480, 400.5, 410, 320, 240, (0.1, -0.02))
STEREO = {"right": "/right/image_raw/compressed", "left": "/left/image_raw/compressed"}


@pytest.fixture
def read(tmp_path):
    def read(text, topics=STEREO):
        (tmp_path / "calibration.yaml").write_text(text)
        return read_calibration(tmp_path / "calibration.yaml", topics)

    return read


@pytest.mark.parametrize("model", ["equidistant", "fisheye", "kannala_brandt", "Kannala-Brandt"])
def test_fisheye_aliases(model):
    assert lens_from_camera_info(camera_info(model, [0.1, -0.02, 0, 0, 0], k=(400.5, 410, 320, 240))) == FISHEYE


def test_no_coefficient_is_dropped():
    eight = (0.1, 0, 0, 0, 0, 0, 0, 0.3)
    assert lens_from_camera_info(camera_info("plumb_bob", [*eight, 0, 0])).distortion == eight
    with pytest.raises(Fisheye3RError, match="at most 4 distortion coefficients, not 5"):
        lens_from_camera_info(camera_info("equidistant", [0, 0, 0, 0, 0.1]))


def test_unusable_camera_info():
    assert lens_from_camera_info(camera_info(k=(0, 0, 0, 0))) is None
    with pytest.raises(Fisheye3RError, match=r"'omni'.*plumb_bob.*equidistant"):
        lens_from_camera_info(camera_info("omni", [1]))
    with pytest.raises(Fisheye3RError, match="fx nan"):
        lens_from_camera_info(camera_info(k=(np.nan, 1, 1, 1)))


def test_a_rectified_image_has_the_projection_matrix_and_no_distortion():
    lens = lens_from_camera_info(camera_info("equidistant", [0.1]), rectified=True)
    assert lens == Pinhole(640, 480, 300, 310, 330, 250)


def test_region_of_interest_then_binning():
    lens = lens_from_camera_info(camera_info(binning=2, roi=(100, 40, 400, 440)))
    assert lens == Pinhole(220, 200, 200, 205, 109.75, 99.75)


@pytest.mark.parametrize(
    "text", [ROS_YAML, "%YAML:1.0\n---\n" + ROS_YAML.replace("matrix:", "matrix: !!opencv-matrix")]
)
def test_one_ros_file_serves_one_camera_of_any_name(read, text):
    assert read(text, {"camera": "/image"}).lenses == {"camera": FISHEYE}


def test_a_folder_of_ros_files_is_matched_by_name(tmp_path):
    (tmp_path / "left.yaml").write_text(ROS_YAML)
    (tmp_path / "ost.YML").write_text(ROS_YAML.replace("narrow_stereo", "right").replace("400.5", "390"))
    lenses = read_calibration(tmp_path, STEREO).lenses
    assert (lenses["left"].fx, lenses["right"].fx) == (400.5, 390)


@pytest.mark.parametrize("topics", [STEREO, {"cam1": "images/cam1", "cam0": "images/cam0"}])
def test_a_camchain_gives_lenses_and_a_rig(read, topics):
    calibration, (right, left) = read(CAMCHAIN, topics), topics
    assert calibration.lenses == {left: FISHEYE, right: Pinhole(640, 480, 500, 500, 321, 241, (-0.2, 0.05, 1e-3, 2e-3))}
    np.testing.assert_allclose(calibration.mounts[right][:3, 2:], [[1, 0], [0, -0.12], [0, 0]], atol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CAMCHAIN.replace("pinhole", "ds", 1), "cam0: The camera model 'ds' is not supported"),
        (CAMCHAIN.replace("radtan", "fov"), "cam1: Unknown distortion model 'fov'"),
        (CAMCHAIN.replace("400.5", "400,5"), "cam0: 'intrinsics' must be 4 numbers"),
        (CAMCHAIN.replace("[1, 0, 0,", "[2, 0, 0,"), "cam1: 'T_cn_cnm1' is not a rotation"),
        (ROS_YAML, "describes calibration or narrow_stereo, but the cameras are right, left"),
        ("window: 3", "holds no ROS camera YAML"),
    ],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(Fisheye3RError, match=message):
        read(text)
