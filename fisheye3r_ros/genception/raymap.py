"""The Rothko raymap: each pixel's direction as a colour, around a block whose colour is the camera's position.

The world is the first frame's camera, and the unit is that of the clip's depth.
"""

from __future__ import annotations

import numpy as np

from fisheye3r_ros.genception.codecs import decode_directions, encode_directions
from fisheye3r_ros.geometry.transforms import compose, invert, nearest_rotation

# As shares of the authors' 480 x 832.
_ROWS, _COLUMNS, _GUARD = np.divide([160, 320], 480), np.divide([288, 544], 832), (32 / 480, 32 / 832)


def block(height: int, width: int, guards: int = 0) -> np.ndarray:
    """The central block's pixels. It grows by so many guards, which keep a reading clear of the blurred edge."""
    mask, outwards = np.zeros((height, width), bool), guards * np.array([-1, 1])
    rows = np.rint((_ROWS + outwards * _GUARD[0]) * height).astype(int)
    columns = np.rint((_COLUMNS + outwards * _GUARD[1]) * width).astype(int)
    mask[slice(*rows), slice(*columns)] = True
    return mask


def encode_raymap(poses: np.ndarray, rays: np.ndarray, swapped: bool = False) -> np.ndarray:
    """(frames, 4, 4) poses and a lens's (height, width, 3) rays. `swapped` puts the directions in the middle."""
    poses = invert(poses[0]) @ poses
    directions = encode_directions(rays @ poses[:, None, :3, :3].swapaxes(-1, -2))
    origins = poses[:, None, None, :3, 3]
    colours = encode_directions((np.sign(origins) * np.log1p(abs(origins))).clip(-1, 1))
    return np.where(block(*rays.shape[:2])[..., None] != swapped, colours, directions)


def decode_rays(video: np.ndarray, swapped: bool = False) -> np.ndarray:
    """The lens, as the first frame's rays. They are NaN in the block, and where the lens has none."""
    shown = _regions(video, swapped)[1] & (abs(2 * video[0] - 1).max(-1) > 0.25)
    return np.where(shown[..., None], decode_directions(video[0]), np.nan)


def decode_poses(video: np.ndarray, rays: np.ndarray | None = None, swapped: bool = False) -> np.ndarray:
    """Each frame's pose. Its rotation takes the lens's rays, or else the first frame's, on to its own (Kabsch, 1976).

    That assumes nothing about the lens, where the authors' decoder assumes a pinhole.
    """
    origin_region, ray_region = _regions(video, swapped)
    rays = decode_rays(video, swapped) if rays is None else rays
    ray_region &= np.isfinite(rays).all(-1)
    directions = decode_directions(video[:, ray_region].astype(float))
    rotations = nearest_rotation(directions.swapaxes(1, 2) @ rays[ray_region])
    logs = 2 * np.median(video[:, origin_region], 1) - 1
    poses = compose(rotations, np.sign(logs) * np.expm1(abs(logs)))
    return invert(poses[0]) @ poses


def _regions(video: np.ndarray, swapped: bool) -> tuple[np.ndarray, np.ndarray]:
    """Where the origin is read, and where the directions."""
    height, width = video.shape[1:3]
    inside, outside = block(height, width, guards=-1), ~block(height, width, guards=1)
    return (outside, inside) if swapped else (inside, outside)
