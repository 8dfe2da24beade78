"""Dense results as RGB in [0, 1], and back. The decoders also take colours that a network has only come near."""

from __future__ import annotations

import numpy as np

from fisheye3r_ros.geometry.transforms import normalised

DEPTH_GAIN = 0.4
FARTHEST = float(np.expm1(1 / DEPTH_GAIN))  # in median depths; all beyond it is white, the sky too
SKY = 0.75 * FARTHEST  # where the walk turns to white, and an answer means that there is no surface
# A walk along the edges of the colour cube: black, red, yellow, green, cyan, blue, magenta, white.
_CORNERS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1], [1, 1, 1]], "f4")
_EDGES = np.diff(_CORNERS, axis=0)
BLOB = 1 / 16  # a heatmap's deviation, in image heights


def encode_depth(depth: np.ndarray) -> np.ndarray:
    """(...) depth, in units of the clip's median, to (..., 3)."""
    along = len(_EDGES) * DEPTH_GAIN * np.log1p(depth.clip(0, FARTHEST), dtype=np.float32)
    edge = along.astype(int).clip(max=len(_EDGES) - 1)
    return _CORNERS[edge] + (along - edge).astype(np.float32)[..., None] * _EDGES[edge]


def decode_depth(rgb: np.ndarray) -> np.ndarray:
    """By the nearest point of the walk."""
    least, along = np.full(rgb.shape[:-1], np.inf, np.float32), np.zeros(rgb.shape[:-1], np.float32)
    for index, (corner, edge) in enumerate(zip(_CORNERS, _EDGES, strict=False)):
        offset = rgb - corner
        reach = offset @ edge
        share = reach.clip(0, 1)
        gap = np.einsum("...i,...i", offset, offset) - reach**2 + (reach - share) ** 2
        along, least = np.where(gap < least, index + share, along), np.minimum(gap, least)
    return np.expm1(along / (len(_EDGES) * DEPTH_GAIN))


def encode_directions(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors, such as normals, which are in optical axes and face the camera. None (zero or NaN) is grey."""
    return (np.nan_to_num(vectors).astype(np.float32) + 1) / 2


def decode_directions(rgb: np.ndarray) -> np.ndarray:
    return normalised(2 * rgb - 1)


def encode_mask(mask: np.ndarray) -> np.ndarray:
    return np.repeat(mask[..., None], 3, -1).astype(np.float32)


def decode_mask(rgb: np.ndarray) -> np.ndarray:
    return rgb.mean(-1) > 0.5


def encode_surface(iuv: np.ndarray, parts: int = 24) -> np.ndarray:
    """DensePose's (..., 3): the body part from 1, or 0 for none, and the place on it, with u and v in [0, 1]."""
    return (iuv / (parts, 1, 1) * (iuv[..., :1] > 0)).astype(np.float32)


def decode_surface(rgb: np.ndarray, parts: int = 24) -> np.ndarray:
    part = np.rint(rgb[..., :1] * parts)
    return np.concatenate([part, rgb[..., 1:] * (part > 0)], -1)


def encode_heatmaps(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Up to three keypoints (frames, 3, 2), as a Gaussian blob in a channel each. One that is NaN leaves it black."""
    x, y = (pixels[:, None, None, :, axis] for axis in (0, 1))
    squared = (np.arange(width)[:, None] - x) ** 2 + (np.arange(height)[:, None, None] - y) ** 2
    blobs = np.nan_to_num(np.exp(-squared / (2 * (BLOB * height) ** 2))).astype(np.float32)
    return np.pad(blobs, [(0, 0)] * 3 + [(0, 3 - pixels.shape[1])])


def decode_heatmaps(rgb: np.ndarray) -> np.ndarray:
    """(frames, 3, 2): each channel's centre of what is over half its peak. NaN where it is black."""
    weights = (rgb - rgb.max((1, 2), keepdims=True) / 2).clip(min=0)
    total = weights.sum((1, 2))
    moments = [np.arange(rgb.shape[axis]) @ weights.sum(3 - axis) for axis in (2, 1)]
    return np.stack(moments, -1) / np.where(total > 0, total, np.nan)[..., None]


def as_bytes(rgb: np.ndarray) -> np.ndarray:
    return np.rint(rgb.clip(0, 1) * 255).astype(np.uint8)
