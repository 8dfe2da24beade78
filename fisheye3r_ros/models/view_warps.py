"""Cutting a fisheye frame into pinhole views, and lifting what is predicted for them back on to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

import cv2
import numpy as np

from fisheye3r_ros.geometry.grids import shrunk, to_grid
from fisheye3r_ros.geometry.lens import Equirectangular, Lens
from fisheye3r_ros.geometry.transforms import compose, invert, nearest_rotation
from fisheye3r_ros.models.prediction import Prediction
from fisheye3r_ros.models.preprocess import resample
from fisheye3r_ros.models.view_layout import Layout

AGREEMENT = np.radians(15)  # views that put the camera further than this from the others' answer are left out
MIN_OVERLAP = 20  # cells
SCALE_CELLS = 20_000  # enough to compare the views' scales on


def cut_views(image: np.ndarray, lens: Lens, layout: Layout) -> list[np.ndarray]:
    """What each pinhole of the layout sees of a fisheye image. It is black where the fisheye sees nothing."""
    size, maps = _cutting(lens, layout)
    source = resample(image, size[1], size[0])
    border = cv2.BORDER_REPLICATE if isinstance(lens, Equirectangular) else cv2.BORDER_CONSTANT
    return [cv2.remap(source, where, None, cv2.INTER_LINEAR, borderMode=border) for where in maps]


def lift_views(views: Prediction, lens: Lens, layout: Layout) -> Prediction:
    """The one fisheye frame that a layout's views were cut from. Range, unlike z, is the same in all their frames."""
    pose = _consensus(views.poses @ invert(layout.fisheye_from_view))[None]
    if not views.depth[-1].size:  # only the pose was wanted
        return replace(views[-1:], poses=pose, is_fisheye=np.array([True]), signatures=[])
    lifting = _lifting(lens, layout, views.depth[0].shape)
    log_depth, confidence, valid = _on_fisheye_grid(views, lifting)
    seen = lifting.border * valid
    weights = seen * confidence
    step = max(1, int((seen[0].size / SCALE_CELLS) ** 0.5))
    scales = _log_scales(log_depth[:, ::step, ::step], weights[:, ::step, ::step] > 0)
    log_depth += scales.astype(np.float32)[:, None, None]

    total = weights.sum(0)
    total[total == 0] = 1
    return Prediction(
        poses=pose,
        rays=[lifting.rays.copy()],
        depth=[np.exp(np.einsum("vhw,vhw->hw", weights, log_depth) / total)],
        confidence=[(np.einsum("vhw,vhw->hw", weights, confidence) / total).clip(min=1)],
        valid=[seen.sum(0) > 0.5 * lifting.border.sum(0)],
        is_fisheye=np.array([True]),
    )


@dataclass(frozen=True)
class _Lifting:
    rays: np.ndarray  # (h, w, 3) of the fisheye grid
    cells: np.ndarray  # (views, h, w, 2) where each lies in each view's grid
    border: np.ndarray  # (views, h, w) from 1 in a view's middle to 0 at its edge and beyond
    boxes: list[tuple[slice, slice]]  # the part of the grid that each view sees


@lru_cache(maxsize=8)
def _cutting(lens: Lens, layout: Layout) -> tuple[tuple[int, int], list[np.ndarray]]:
    """A size for the fisheye image at which sampling does not alias, and where the views' pixels lie in it."""
    size = shrunk(
        (lens.width, lens.height), int(lens.width * lens.height * (1.5 * layout.pinhole.fx / lens.focal) ** 2)
    )
    rays = layout.pinhole.rays()
    maps = [lens.resized(*size).project(rays @ turn[:3, :3].T) for turn in layout.fisheye_from_view]
    return size, [np.nan_to_num(where, nan=-2).astype(np.float32) for where in maps]


@lru_cache(maxsize=8)
def _lifting(lens: Lens, layout: Layout, view_shape: tuple[int, int]) -> _Lifting:
    turns, size = layout.fisheye_from_view[:, :3, :3], (layout.pinhole.width, layout.pinhole.height)
    columns, rows = shrunk((lens.width, lens.height), int(view_shape[0] * view_shape[1] * len(turns) ** 0.5))
    rays = lens.rays(rows, columns).astype(np.float32)
    pixels = layout.pinhole.project(rays @ turns.astype(np.float32)[:, None]).astype(np.float32)
    pixels[np.isnan(pixels)] = -1
    across, down = ((1 - abs(2 * (pixels[..., axis] + 0.5) / side - 1)).clip(min=0) for axis, side in enumerate(size))
    border = across * down
    rays = np.where(np.isfinite(rays), rays, np.array((0, 0, 1), np.float32))
    corners = (cv2.boundingRect((weights > 0).astype(np.uint8)) for weights in border)
    boxes = [np.s_[y : y + height + 1, x : x + width + 1] for x, y, width, height in corners]
    return _Lifting(rays, to_grid(pixels, size, view_shape).astype(np.float32), border, boxes)


def _on_fisheye_grid(views: Prediction, lifting: _Lifting) -> tuple[np.ndarray, ...]:
    """Each view's log range, confidence and validity, all (views, h, w)."""
    lifted = np.zeros((3, *lifting.border.shape), np.float32)
    for view, (box, valid) in enumerate(zip(lifting.boxes, views.valid, strict=True)):
        fields = np.log(np.where(valid, views.depth[view], 1)), np.where(valid, views.confidence[view], 1), valid
        for layer, field in zip(lifted[:, view], fields, strict=True):
            source, cells = field.astype(np.float32), lifting.cells[view][box]
            layer[box] = cv2.remap(source, cells, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return lifted[0], lifted[1], lifted[2] > 0.999


def _log_scales(log_depth: np.ndarray, known: np.ndarray) -> np.ndarray:
    """What to add to each view's log range for the overlaps to agree. Its mean is zero: the scene keeps its scale."""
    count = len(log_depth)
    rows, gaps = [np.zeros(count)], [0.0]
    for a, b in combinations(range(count), 2):
        if (overlap := known[a] & known[b]).sum() >= MIN_OVERLAP:
            weight = np.sqrt(overlap.mean())
            rows.append(weight * (np.eye(count)[a] - np.eye(count)[b]))
            gaps.append(weight * np.median(log_depth[b][overlap] - log_depth[a][overlap]))
    return np.linalg.lstsq(np.array(rows), np.array(gaps), rcond=None)[0]  # the solution of least norm


def _consensus(poses: np.ndarray) -> np.ndarray:
    """One pose from each view's opinion of it."""
    rotations = poses[:, :3, :3]
    angles = np.arccos(((np.einsum("aij,bij->ab", rotations, rotations) - 1) / 2).clip(-1, 1))
    agreed = angles[angles.sum(1).argmin()] < AGREEMENT
    return compose(nearest_rotation(rotations[agreed].sum(0)), poses[agreed, :3, 3].mean(0))
