"""The same scene gives the same picture, and the same map, however it was recorded."""

from functools import cache

import cv2
import numpy as np
import pytest
from recordings import compressed_image, encoded, raw_image, video_message, write_bag

import fisheye3r_ros
from fisheye3r_ros.config import InputConfig, MappingConfig
from fisheye3r_ros.formats.recording import open_recording
from fisheye3r_ros.formats.scene_bag import scene_messages
from fisheye3r_ros.geometry.transforms import fit_similarity, length, transform
from fisheye3r_ros.jobs.instants import read_instants
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.samples import load_sample

DRIVE = load_sample("drive")
VIEWS = [view for view in DRIVE.views if view.camera == "front"][:8]


def grey(rgb):
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def mosaic(rgb, pattern):
    rows, columns = np.indices(rgb.shape[:2])
    return rgb[rows, columns, np.array(["rgb".index(letter) for letter in pattern])[2 * (rows % 2) + columns % 2]]


def yuv(rgb):
    """BT.601, in the limited range."""
    matrix = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]) / 255
    return np.moveaxis((rgb @ matrix.T + (16, 128, 128)).round().astype(np.uint8), -1, 0)


def packed(rgb, luma_first):
    y, u, v = yuv(rgb)
    chroma = np.stack([u[:, ::2], v[:, ::2]], -1).reshape(y.shape)
    return np.stack([y, chroma] if luma_first else [chroma, y], -1)


def planar(rgb, u_first):
    y, *chroma = yuv(rgb)
    pairs = np.stack([plane[::2, ::2] for plane in (chroma if u_first else chroma[::-1])], -1)
    return np.vstack([y, pairs.reshape(-1, y.shape[1])])


RAW = {
    "rgb8": lambda rgb: rgb,
    "bgr8": lambda rgb: rgb[..., ::-1],
    "bgra8": lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA),
    "rgba16": lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA).astype(np.uint16) * 257,
    "mono8": grey,
    "8UC1": grey,
    "mono16": lambda rgb: grey(rgb).astype(np.uint16) * 16,  # 12 bits
    "bayer_rggb8": lambda rgb: mosaic(rgb, "rggb"),
    "bayer_gbrg16": lambda rgb: mosaic(rgb, "gbrg").astype(np.uint16) * 16,
    "yuv422": lambda rgb: packed(rgb, False),
    "yuv422_yuy2": lambda rgb: packed(rgb, True),
    "nv12": lambda rgb: planar(rgb, True),
    "nv21": lambda rgb: planar(rgb, False),
}


def messages(encoding, views):
    pictures = [view.image() for view in views]
    if encoding in ("h264", "h265"):
        packets = encoded(pictures, f"libx{encoding[1:]}")
        return [video_message("foxglove", encoding, data, views[number].stamp) for number, data in packets]
    dated = [(rgb, view.stamp) for rgb, view in zip(pictures, views, strict=True)]
    if encoding in (".jpg", ".png"):
        return [compressed_image(rgb[..., ::-1], "", codec=encoding, stamp=stamp) for rgb, stamp in dated]
    if encoding == "resized":  # under a CameraInfo that still gives the sensor's size
        return [
            raw_image(cv2.resize(rgb, None, fx=0.75, fy=0.75, interpolation=cv2.INTER_AREA), stamp=s)
            for rgb, s in dated
        ]
    return [raw_image(RAW[encoding](rgb), encoding, padding=12, height=len(rgb), stamp=stamp) for rgb, stamp in dated]


def read(folder, encoding, views):
    info = next(entry for entry in scene_messages(DRIVE, True) if entry[0] == "/front/camera_info")
    images = [("/front/image_raw", v.stamp, m) for v, m in zip(views, messages(encoding, views), strict=True)]
    with open_recording(write_bag(folder / encoding.strip("."), [info, *images]), InputConfig()) as recording:
        return list(read_instants(recording, 0.05)), recording.lenses["front"]


@pytest.mark.parametrize("encoding", [*RAW, ".jpg", ".png", "h264", "h265"])
def test_the_same_picture(tmp_path, encoding):
    (instant,), _ = read(tmp_path, encoding, VIEWS[:1])
    true = VIEWS[0].image()
    true = grey(true)[..., None] if encoding in ("mono8", "8UC1", "mono16") else true
    error = cv2.blur(instant.frames[0].image - true.astype(float), (5, 5))  # a mosaic loses the finest detail
    assert np.abs(error).mean() < 1.5


@cache
def model():
    return fisheye3r_ros.load("compact")


def mapped(folder, encoding):
    """The worst position error as a share of the path, and how far the cloud's quartiles are from the first frame."""
    instants, lens = read(folder, encoding, VIEWS)
    mapper = Mapper(model(), ["front"], MappingConfig())
    mapper.calibrate("front", lens)
    for instant in instants:
        mapper.add(instant)
    (segment,) = mapper.finish()
    found = np.array([placement.map_from_camera[:3, 3] for placement in segment.placements])
    true = np.array([view.world_from_camera[:3, 3] for view in VIEWS])
    scale, pose = fit_similarity(found, true)
    error = length(transform(pose, scale * found) - true).max() / length(true[-1] - true[0])
    return error, scale * np.percentile(length(segment.cloud.points - found[0]), [25, 50, 75])


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return mapped(tmp_path_factory.mktemp("plain"), "rgb8")


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["mono16", "bayer_rggb8", "nv12", "h264", "resized"])
def test_the_same_map(tmp_path, plain, encoding):
    """One of each kind of loss: the others give one of these pictures."""
    error, ranges = mapped(tmp_path, encoding)
    assert max(error, plain[0]) < 0.005
    np.testing.assert_allclose(ranges, plain[1], rtol=0.15)
