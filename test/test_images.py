import array
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import compressed_image, flat, raw_image

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.decoder import Decoder
from fisheye3r_ros.formats.images import decode_image

ORANGE = (220, 120, 40)
CHANNELS = {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "rgba": [0, 1, 2, 0], "bgra": [2, 1, 0, 1], "mono": [0]}


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(list(CHANNELS)),
    st.sampled_from(["u1", "<u2", ">u2"]),
    st.sampled_from([10, 12, 16]),
    st.tuples(st.integers(1, 9), st.integers(2, 9)),
    st.integers(0, 7),
)
def test_any_layout_gives_the_same_picture(name, dtype, bits, shape, padding):
    picture = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    picture[0, 0] = 255
    stored = picture[..., CHANNELS[name]].astype(int) << (0 if dtype == "u1" else bits - 8)
    message = raw_image(stored.astype(dtype), f"{name}{8 * np.dtype(dtype).itemsize}", padding=padding)
    assert np.array_equal(decode_image(message), picture[..., [0, 0, 0]] if name == "mono" else picture)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(["rgb8", "mono16", "nv12", "yuyv", "bayer_rggb8", "bayer_grbg16", "8UC4"]),
    *[st.integers(0, 6)] * 2,
    st.integers(0, 30),
    st.integers(0, 200),
)
def test_an_inconsistent_message_is_refused_or_has_its_stated_size(encoding, width, height, step, length):
    message = raw_image(flat(0), encoding)
    message.width, message.height, message.step, message.data = width, height, step, np.zeros(length, np.uint8)
    try:
        shape = decode_image(message).shape
    except Fisheye3RError:
        return
    assert shape == (height, width, 3)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_raw_and_compressed(pattern):
    mosaic = np.tile(np.array([ORANGE["rgb".index(letter)] for letter in pattern], np.uint8).reshape(2, 2), (3, 4))
    encoding = f"bayer_{pattern}8"
    for message in raw_image(mosaic, encoding), compressed_image(mosaic, f"{encoding}; png compressed {encoding}"):
        assert np.array_equal(decode_image(message), flat(ORANGE))


@pytest.mark.parametrize("encoding", ["uyvy", "yuv422", "yuyv", "yuv422_yuy2", "nv12", "nv21"])
def test_yuv(encoding):
    y, u, v = 137, 78, 178  # orange, by BT.601
    if encoding.startswith("nv"):
        planes = np.vstack([np.full((6, 8), y), np.tile([u, v] if encoding == "nv12" else [v, u], (3, 4))])
        message = raw_image(planes.astype(np.uint8), encoding, height=6, padding=4)
    else:
        pair = [[u, y], [v, y]] if encoding in ("uyvy", "yuv422") else [[y, u], [y, v]]
        message = raw_image(np.tile(pair, (6, 4, 1)).astype(np.uint8), encoding, padding=4)
    np.testing.assert_allclose(decode_image(message), flat(ORANGE).astype(int), atol=2)


@pytest.mark.parametrize("codec", [".jpg", ".png"])
@pytest.mark.parametrize("description", ["jpeg", "jpg", "", "rgb8; jpeg compressed bgr8", "rgb8; jpeg compressed rgb8"])
def test_the_codec_comes_from_the_bytes_and_the_channel_order_from_the_format(description, codec):
    stored = flat(ORANGE if description.endswith("rgb8") else ORANGE[::-1])
    decoded = decode_image(compressed_image(stored, description, codec=codec))
    np.testing.assert_allclose(decoded, flat(ORANGE).astype(int), atol=2)


def test_rclpy_messages():
    messages = pytest.importorskip("sensor_msgs.msg")
    data = array.array("B", flat(ORANGE[::-1]).tobytes())
    raw = messages.Image(width=8, height=6, step=24, encoding="bgr8", data=data)
    png = array.array("B", cv2.imencode(".png", flat(ORANGE[::-1]))[1].tobytes())
    for message in raw, messages.CompressedImage(format="png", data=png):
        assert np.array_equal(decode_image(message), flat(ORANGE))


def test_failures_name_their_cause():
    with pytest.raises(Fisheye3RError, match=r"'32FC1'.*mono8"):
        decode_image(raw_image(np.zeros((2, 2), np.float32), "32FC1"))
    short = raw_image(flat(0))
    short.data = short.data[:-1]
    with pytest.raises(Fisheye3RError, match=r"8x6 rgb8.*143 bytes"):
        decode_image(short)
    for length in 0, 20:
        cut = compressed_image(flat(0), "jpeg", codec=".jpg")
        cut.data = cut.data[:length]
        with pytest.raises(Fisheye3RError, match="damaged"):
            decode_image(cut)


def test_a_dark_frame_of_a_12_bit_camera_stays_dark():
    decoder = Decoder()
    messages = [raw_image(np.full((2, 2), level * 16, np.uint16), "mono16") for level in (200, 20, 3)]
    assert [decode()[0, 0, 0] for message in messages for _, decode in decoder.add(message, 1)] == [200, 20, 3]


@pytest.mark.parametrize("side", [9000, 30_000])
def test_a_huge_image_is_refused_from_its_header(side):
    png = compressed_image(flat(0))
    header = b"IHDR" + struct.pack(">II", side, side) + png.data[24:29].tobytes()
    png.data[12:33] = np.frombuffer(header + struct.pack(">I", zlib.crc32(header)), np.uint8)
    raw = raw_image(flat(0))
    raw.width = raw.height = side
    for message in png, raw:
        with pytest.raises(Fisheye3RError, match="over the limit of 80 megapixels"):
            decode_image(message)
