import numpy as np
import pytest
import yaml
from recordings import camera_info

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.calibration import lens_from_camera_info
from fisheye3r_ros.formats.calibration_files import read_calibration
from fisheye3r_ros.formats.calibration_writer import write_calibration
from fisheye3r_ros.geometry.lens import (
    DoubleSphere,
    ExtendedUnified,
    Fisheye624,
    KannalaBrandt,
    Omni,
    Pinhole,
    as_equidistant,
)
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, from_step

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
    with pytest.raises(Fisheye3RError, match=r"'fov'.*plumb_bob.*equidistant"):
        lens_from_camera_info(camera_info("fov", [1]))
    with pytest.raises(Fisheye3RError, match="needs alpha from 0 to 1"):
        lens_from_camera_info(camera_info("eucm", [1.1, 0.6]))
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
        (CAMCHAIN.replace("pinhole", "ocam", 1), "cam0: The camera model 'ocam' is not supported"),
        (CAMCHAIN.replace("pinhole", "ds", 1), "cam0: 'intrinsics' must be 6 numbers"),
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


@pytest.mark.parametrize(
    ("kind", "model", "shape", "terms"),
    [
        (Omni, "omni", [1.7], [-0.1, 0.4, 0.001, 0.002]),
        (Omni, "omni", [0.9], []),
        (DoubleSphere, "ds", [-0.2, 0.6], []),
        (ExtendedUnified, "eucm", [0.6, 1.1], []),
    ],
)
def test_the_sphere_models_put_their_shape_before_the_focal_lengths(read, kind, model, shape, terms):
    lens = kind(640, 480, 400, 410, 320, 240, (*shape, *terms))
    entry = {"camera_model": model, "intrinsics": [*shape, 400, 410, 320, 240], "resolution": [640, 480]}
    entry |= {"distortion_model": "radtan" if terms else "none", "distortion_coeffs": terms}
    assert read(yaml.dump({"cam0": entry}), {"camera": "/image"}).lenses == {"camera": lens}
    assert lens_from_camera_info(camera_info(model, shape + terms)) == lens
    assert lens_from_camera_info(camera_info(model, terms + shape if terms else shape)) == lens


FOUND = {
    "front": as_equidistant(Pinhole(640, 480, 500, 502, 318, 243, (-0.1, 0.02))),
    "left": KannalaBrandt(512, 512, 156, 156, 257.1, 254.4, (-0.012, 0.001, 1e-5, 0)),
    "no": Omni(640, 480, 700, 702, 320, 240, (1.7, -0.1, 0.4, 0.001, 0.002)),
    "007": DoubleSphere(512, 512, 158, 158, 255, 257, (-0.17, 0.59)),
    "vue arrière": ExtendedUnified(512, 512, 191, 191, 255, 257, (0.63, 1.04)),
    "aria": Fisheye624(640, 480, 241, 241, 320, 240, (-0.02, 0.1, -0.07, 0.01, 0.001, -0.0004, 0.002, 0.001, -0.001)),
    "camchain": Pinhole(640, 480, 500, 502, 318, 243, (-0.25, 0.08, 0.001, -0.002, 0.01, 0.05, 0.01, 0.002)),
}
STEPS = np.random.default_rng(0).normal(0, 0.3, (len(FOUND), 6))
MOUNTS = dict(zip(FOUND, from_step(STEPS) @ BODY_FROM_OPTICAL, strict=True))


def pixels_apart(lens, other):
    rays = lens.rays(12, 16)
    return np.abs(other.project(rays) - lens.project(rays))[rays[..., 2] > -0.4].max()


@pytest.mark.parametrize("name", ["", "camchain.yaml"])
def test_what_was_found_is_read_back_as_the_same_rays_and_rig(tmp_path, name):
    write_calibration(tmp_path, FOUND, MOUNTS, metric=True)
    calibration = read_calibration(tmp_path / name, {camera: f"photos/{camera}" for camera in FOUND})
    for camera, lens in FOUND.items():
        assert pixels_apart(lens, calibration.lenses[camera]) < 0.5
        np.testing.assert_allclose(calibration.mounts[camera], MOUNTS[camera], atol=1e-9)


def test_each_ros_file_stands_alone_in_a_model_that_ros_knows(tmp_path):
    *files, _ = write_calibration(tmp_path, FOUND, {}, metric=False)
    for file, lens in zip(files, FOUND.values(), strict=True):
        assert pixels_apart(lens, read_calibration(file, {"camera": "/image"}).lenses["camera"]) < 0.5
    written = {entry["camera_name"]: entry for entry in (yaml.safe_load(file.read_bytes()) for file in files)}
    models = {"front": ("plumb_bob", 5), "left": ("equidistant", 4), "007": ("equidistant", 4)}
    for camera, expected in (models | {"camchain": ("rational_polynomial", 8)}).items():
        assert (written[camera]["distortion_model"], written[camera]["distortion_coefficients"]["cols"]) == expected


def test_a_rig_of_unknown_size_is_not_written_as_metres(tmp_path):
    chain = write_calibration(tmp_path, FOUND, MOUNTS, metric=False)[-1]
    entries = yaml.safe_load(chain.read_bytes())
    assert not any("T_cn_cnm1" in entry for entry in entries.values())
    assert (entries["cam0"]["distortion_model"], len(entries["cam0"]["distortion_coeffs"])) == ("radtan", 4)
    calibration = read_calibration(tmp_path, {camera: camera for camera in FOUND})
    assert (len(calibration.lenses), calibration.mounts) == (len(FOUND), {})
