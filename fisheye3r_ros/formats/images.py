"""Image messages and image files, as (H, W, 3) uint8 RGB."""

from __future__ import annotations

from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL.Image

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.messages import encoding_of

MAX_PIXELS = 80_000_000
_FILE_FORMATS = "JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM"


class BitDepth:
    """How many of its 16 bits a camera fills: often only the low 10, 12 or 14.

    It only ever grows, so that a dark frame is not taken for one of fewer bits and made four times as bright.
    """

    def __init__(self) -> None:
        self._used = 8

    def eight_bits(self, pixels: np.ndarray) -> np.ndarray:
        used = int(pixels.max()).bit_length()
        self._used = max(self._used, used + used % 2)
        return (pixels >> self._used - 8).astype(np.uint8)


class _Encoding(NamedTuple):
    channels: int
    to_rgb: int | None
    bits: int = 8
    planar: bool = False  # half as many rows of chroma follow the rows of luma


_PLAIN = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    # OpenCV names a mosaic after its second row and column.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
_ENCODINGS = {f"{name}{bits}": _Encoding(*layout, bits) for name, layout in _PLAIN.items() for bits in (8, 16)}
_ENCODINGS |= {
    "8uc1": _ENCODINGS["mono8"],
    "8uc3": _ENCODINGS["bgr8"],
    "8uc4": _ENCODINGS["bgra8"],
    "uyvy": _Encoding(2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422": _Encoding(2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": _Encoding(2, cv2.COLOR_YUV2RGB_YUY2),
    "yuv422_yuy2": _Encoding(2, cv2.COLOR_YUV2RGB_YUY2),
    "nv12": _Encoding(1, cv2.COLOR_YUV2RGB_NV12, planar=True),
    "nv21": _Encoding(1, cv2.COLOR_YUV2RGB_NV21, planar=True),
}


def decode_image(message: Any, bits: BitDepth | None = None) -> np.ndarray:
    """A sensor_msgs Image or CompressedImage. The result may share the message's memory."""
    data, bits = np.frombuffer(message.data, np.uint8), bits or BitDepth()
    if hasattr(message, "format"):
        return _decode_compressed(data, message.format, bits)
    return _decode_raw(data, message, bits)


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise Fisheye3RError(f"{name} is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels.")


def is_depth(message: Any) -> bool:
    name = encoding_of(message).lower()
    return name.startswith(("16uc1", "32fc1", "64fc1")) or "compresseddepth" in name


def decode_depth(message: Any) -> np.ndarray:
    """A depth image of REP 118, raw or as compressedDepth's PNG, in metres. NaN is unknown."""
    data = np.frombuffer(message.data, np.uint8)
    if hasattr(message, "format"):
        start = data[:32].tobytes().find(b"\x89PNG")
        if start < 0:
            raise Fisheye3RError(f"The '{message.format}' depth image holds no PNG. Record it raw, or as PNG.")
        metres = depth_from_png(data[start:], 1000, "The depth image")
        if message.format.lower().startswith("32fc1") and start == 12:  # inverse depth, after its two coefficients
            a, b = data[4:12].view("<f4")
            return a / (1000 * metres - b)
        return metres
    kind = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8"}.get(message.encoding.lower())
    row_bytes, size = message.width * int((kind or "0")[-1]), message.height * message.step
    if not 0 < row_bytes <= message.step or len(data) < size:
        raise Fisheye3RError(f"Cannot decode {len(data)} bytes of '{message.encoding}' as 16UC1 or 32FC1 depth.")
    rows = np.ascontiguousarray(data[:size].reshape(-1, message.step)[:, :row_bytes])
    return _metres(rows.view(f"{'>' if message.is_bigendian else '<'}{kind}"), 1000 if kind == "u2" else 1)


def depth_from_png(data: np.ndarray, per_metre: int, name: str) -> np.ndarray:
    values = _unpack(data, cv2.IMREAD_UNCHANGED, name)
    if values is None or values.dtype != np.uint16 or values.ndim != 2:
        raise Fisheye3RError(f"{name} is damaged, or is not a 16 bit grey PNG.")
    return _metres(values, per_metre)


def _metres(values: np.ndarray, per_metre: int) -> np.ndarray:
    return np.where((values > 0) & np.isfinite(values), values / per_metre, np.nan).astype(np.float32)


def read_image(path: Path, bits: BitDepth | None = None) -> np.ndarray:
    """An image file, turned as its EXIF orientation says."""
    pixels = _decompress(_read(path), cv2.IMREAD_COLOR, str(path), bits or BitDepth())
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def read_mask(path: Path) -> np.ndarray:
    """True where the picture is light, or where it was left transparent around dark paint."""
    pixels = np.atleast_3d(_decompress(_read(path), cv2.IMREAD_UNCHANGED, str(path), BitDepth()))
    grey = pixels[..., :3].max(-1)
    painted = pixels[..., 3] > 127 if pixels.shape[2] == 4 else np.ones(grey.shape, bool)
    # Masks that programs write may hold only 0 and 1.
    mask = painted & (grey > (127 if grey.max() > 1 else 0))
    mask = mask if mask.any() else ~painted
    if not mask.any():
        raise Fisheye3RError(f"The mask {path} is all black, which would hide the whole image. White is what is used.")
    return mask


def _read(path: Path) -> np.ndarray:
    try:
        return np.fromfile(path, np.uint8)
    except OSError as error:
        raise Fisheye3RError(f"Cannot read {path}: {error.strerror}.") from None


def write_image(path: Path, image: np.ndarray, quality: int = 90) -> None:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1] if path.suffix == ".jpg" else []
    path.write_bytes(cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes())


def _decode_raw(data: np.ndarray, message: Any, bits: BitDepth) -> np.ndarray:
    encoding = _ENCODINGS.get(message.encoding.lower())
    if encoding is None:
        raise Fisheye3RError(f"Cannot decode the encoding '{message.encoding}'. Supported: {', '.join(_ENCODINGS)}.")
    width, height = message.width, message.height
    check_size(width, height, "The image")
    rows, row_bytes = height * 3 // 2 if encoding.planar else height, width * encoding.channels * encoding.bits // 8
    step = message.step or row_bytes
    if encoding.planar and len(data) == step * height:  # some drivers count the chroma into the step
        step = len(data) // max(rows, 1)
    described = f"A {width}x{height} {message.encoding} image"
    if not width or not height or step < row_bytes or len(data) < rows * step:
        raise Fisheye3RError(f"{described} with step {message.step} does not fit its {len(data)} bytes of data.")
    if (encoding.planar and height % 2) or ((encoding.planar or encoding.channels == 2) and width % 2):
        raise Fisheye3RError(f"{described} is not possible: its colour is shared between pairs of pixels.")
    pixels = np.ascontiguousarray(data[: rows * step].reshape(rows, step)[:, :row_bytes])
    if encoding.bits == 16:
        pixels = bits.eight_bits(pixels.view(">u2" if message.is_bigendian else "<u2"))
    pixels = pixels.reshape(rows, width, encoding.channels)
    return pixels if encoding.to_rgb is None else cv2.cvtColor(pixels, encoding.to_rgb)


def _decode_compressed(data: np.ndarray, description: str, bits: BitDepth) -> np.ndarray:
    """The codec is found from the bytes. `description` is like 'jpeg' or 'rgb8; jpeg compressed bgr8'."""
    # CameraInfo describes the sensor's rows and columns, so an EXIF orientation must not turn them.
    pixels = _decompress(data, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION, f"The '{description}' image", bits)
    original, _, packed = description.lower().partition(";")
    if pixels.ndim == 2:
        mosaic = _ENCODINGS.get(original.strip()) if original.startswith("bayer") else None
        return cv2.cvtColor(pixels, mosaic.to_rgb if mosaic and mosaic.to_rgb else cv2.COLOR_GRAY2RGB)
    # 'compressed rgb8' says that RGB was handed to an encoder that expects BGR.
    return pixels if "compressed rgb" in packed else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def _decompress(data: np.ndarray, flags: int, name: str, bits: BitDepth) -> np.ndarray:
    pixels = _unpack(data, flags | cv2.IMREAD_ANYDEPTH, name)
    if pixels is None or pixels.dtype not in (np.uint8, np.uint16):
        raise Fisheye3RError(f"{name} is damaged, or is not an 8 or 16 bit JPEG, PNG, TIFF, BMP, PNM or WebP.")
    return pixels if pixels.dtype == np.uint8 else bits.eight_bits(pixels)


def _unpack(data: np.ndarray, flags: int, name: str) -> np.ndarray | None:
    """The size is checked first, from the header: a small file may unpack to gigabytes."""
    try:
        with suppress(OSError, ValueError):  # OpenCV has the last word on what is damaged
            check_size(*PIL.Image.open(BytesIO(data.data), formats=_FILE_FORMATS).size, name)
        return cv2.imdecode(data, flags)
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        raise Fisheye3RError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels.") from None
    except cv2.error:  # empty
        return None
