import struct

import cv2
import numpy as np
import pytest
from recordings import flat

from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.recording import open_recording
from fisheye3r_ros.jobs.instants import read_instants


def fill(folder, levels, size=(8, 6)):
    """Images by file name, each of one grey level."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, level in levels.items():
        (folder / name).write_bytes(cv2.imencode(".png", flat(level, size))[1].tobytes())


def read(path, *cameras):
    with open_recording(path, InputConfig(image_topics=cameras)) as recording:
        return list(read_instants(recording, 0.05)), recording.warnings


def levels(path, *cameras):
    return [{frame.camera: frame.image[0, 0, 0] for frame in instant.frames} for instant in read(path, *cameras)[0]]


def test_one_folder_is_one_camera_in_natural_order_whatever_else_lies_there(tmp_path):
    folder = tmp_path / "été 2024"
    fill(folder, {"IMG_10.PNG": 3, "img_9.png": 2, "IMG_1.Jpeg": 1, "._IMG_1.Jpeg": 9, "Thumbs.db": 9, "notes.txt": 9})
    fill(folder / "old", {"1.png": 9})
    assert levels(folder) == [{"été 2024": level} for level in (1, 2, 3)]


def test_subfolders_are_cameras_and_a_missing_number_shifts_nothing(tmp_path):
    fill(tmp_path / "left", {"l_1.png": 1, "l_2.png": 2, "l_4.png": 4})
    fill(tmp_path / "right", {"r_001.png": 1, "r_003.png": 3, "r_004.png": 4})
    fill(tmp_path / "depth", {"1.png": 9})
    fill(tmp_path, {"rig.png": 9})
    assert levels(tmp_path) == [{"left": 1, "right": 1}, {"left": 2}, {"right": 3}, {"left": 4, "right": 4}]
    assert levels(tmp_path, "right") == [{"right": 1}, {"right": 3}, {"right": 4}]
    with pytest.raises(Fisheye3RError, match=r"no camera 'rear'.*left, right"):
        read(tmp_path, "rear")


def test_cameras_with_their_own_counters_are_paired_in_order_if_they_can_be(tmp_path):
    fill(tmp_path / "a", {"IMG_10.png": 1, "IMG_11.png": 2})
    fill(tmp_path / "b", {"IMG_11.png": 1, "IMG_12.png": 2})
    fill(tmp_path / "c", {"x.png": 1})
    assert levels(tmp_path, "a", "b") == [{"a": 1, "b": 1}, {"a": 2, "b": 2}]
    with pytest.raises(Fisheye3RError, match="a has 2, b has 2, c has 1"):
        read(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ("1403636579.25", "1403636579.5"),
        ("1403636579250", "1403636579500"),
        ("1403636579250000000", "1403636579500000000"),
    ],
)
def test_names_that_are_times_become_stamps(tmp_path, names):
    fill(tmp_path, {f"{name}.png": 0 for name in names})
    assert [instant.stamp for instant in read(tmp_path)[0]] == [1403636579_250_000_000, 1403636579_500_000_000]


def test_exif_orientation(tmp_path):
    picture = flat(0, (32, 16))
    picture[:, :16] = 255
    jpeg = cv2.imencode(".jpg", picture)[1].tobytes()
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)  # 6: turn clockwise
    (tmp_path / "photo.JPG").write_bytes(jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:])
    image = read(tmp_path)[0][0].frames[0].image
    assert (image.shape, image[2, 8, 0], image[30, 8, 0]) == ((32, 16, 3), 255, 0)


def test_odd_files_are_resized_or_named(tmp_path):
    fill(tmp_path, {"1.png": 1, "2.png": 2})
    fill(tmp_path, {"3.png": 3}, size=(16, 12))
    fill(tmp_path, {"0_logo.png": 9}, size=(5, 5))
    (tmp_path / "4.png").touch()
    instants, (logo, empty) = read(tmp_path)
    assert [instant.frames[0].image.shape for instant in instants] == [(6, 8, 3)] * 3
    assert "0_logo.png is 5x5" in logo
    assert "4.png is damaged" in empty


def test_euroc_folders_are_read_and_images_that_lie_deeper_are_pointed_to(tmp_path):
    fill(tmp_path / "mav0" / "cam0" / "data", {"1.png": 7})
    assert levels(tmp_path / "mav0") == [{"cam0": 7}]
    with pytest.raises(Fisheye3RError, match=r"Try one of: .*mav0.cam0"):
        read(tmp_path)


def test_photographs_that_cannot_be_read_are_named(tmp_path):
    (tmp_path / "IMG_1.HEIC").touch()
    with pytest.raises(Fisheye3RError, match="Export its HEIC"):
        read(tmp_path)
    fill(tmp_path, {"IMG_2.JPG": 2, "IMG_3.JPG": 3, "IMG_3.MOV": 9})
    instants, warnings = read(tmp_path)
    assert len(instants) == 2
    assert "Left out 1 HEIC" in warnings[0]


def test_a_stretch_and_an_offset(tmp_path):
    fill(tmp_path / "a", {f"{n}.png": n for n in range(30)})
    fill(tmp_path / "b", {f"{n}.png": n for n in range(30)})
    with open_recording(tmp_path, InputConfig(time_offsets=("b=-0.4",)), start=1, duration=0.4) as recording:
        found = [[frame.image[0, 0, 0] for frame in instant.frames] for instant in read_instants(recording, 0.05)]
    assert (found, recording.count) == ([[3, 5], [4, 6]], 4)


def masks(tmp_path, pictures):
    fill(tmp_path / "rig" / "caméra", {"1.png": 0})
    fill(tmp_path / "rig" / "rear", {"1.png": 0})
    (tmp_path / "masks").mkdir(exist_ok=True)
    for name, pixels in pictures.items():
        (tmp_path / "masks" / name).write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
    with open_recording(tmp_path / "rig", InputConfig(masks=str(tmp_path / "masks"))) as recording:
        return {camera: mask.tolist() for camera, mask in recording.masks.items()}, recording.warnings


@pytest.mark.parametrize(
    "pixels",
    [
        np.uint8([[255, 0]]),
        np.uint8([[1, 0]]),
        np.uint16([[65535, 0]]),
        np.uint8([[[250, 251, 255], [3, 0, 9]]]),
        np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255]]]),  # black paint on an empty layer
        np.uint8([[[255, 255, 255, 255], [255, 255, 255, 0]]]),  # rubbed out
    ],
)
def test_masks_as_people_draw_and_name_them(tmp_path, pixels):
    assert masks(tmp_path, {"Came\u0301ra.PNG": pixels}) == ({"caméra": [[True, False]]}, [])


def test_mistakes_with_masks_are_named(tmp_path):
    with pytest.raises(Fisheye3RError, match=r"holds back.png, and none of caméra.png, rear.png"):
        masks(tmp_path, {"back.png": flat(255)})
    assert "back.png are not used" in masks(tmp_path, {"rear.png": flat(255)})[1][0]
    with pytest.raises(Fisheye3RError, match="all black"):
        masks(tmp_path, {"rear.png": flat(0)})
