"""What a clip should look like: the frozen model's answer, or the labels. Each is worked out once and kept on disk."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from fisheye3r_ros.formats.files import atomically
from fisheye3r_ros.geometry.grids import shrunk
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.geometry.transforms import compose, invert, stretched
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.preprocess import mean_aspect
from fisheye3r_ros.models.view_layout import Layout, plan_views
from fisheye3r_ros.models.virtual_views import through_views
from fisheye3r_ros.training.distillation.clips import Clip, Source

MAX_CELLS = 70_000
SWAY = 8  # degrees by which a clip's virtual views are turned, so that their seams and gaps fall anywhere


class Target(NamedTuple):
    """Each field has the views in front. The grids are of one shape, and each spans its own image edge to edge."""

    poses: np.ndarray  # (4, 4) camera to the frozen model's world
    rays: np.ndarray  # (h, w, 3) unit
    depth: np.ndarray  # (h, w) range along the ray, 1 where not valid
    valid: np.ndarray  # (h, w) where the range is known
    void: np.ndarray  # (h, w) where there is known to be no point: sky, or outside the image circle
    imaged: np.ndarray  # (h, w) where the ray is known


class Teacher:
    def __init__(self, model: Model, folder: Path) -> None:
        self._model, self._folder = model, folder
        folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, clip: Clip) -> Target:
        path = self._folder / f"{clip.name}.npz"
        if not path.exists():
            with atomically(path) as partial:
                np.savez(partial, **self._reconstruct(clip))
        # Always from the file, so that its rounding is the same in a resumed run and in every process.
        with np.load(path) as kept:
            poses, log_depth, void = kept["poses"], kept["log_depth"].astype(np.float32), kept["void"]
        shape = log_depth.shape[1:]
        rays = np.stack([_rays(frame.source.lens, shape) for frame in clip.frames])
        lit = np.stack([on_grid(frame.source.footprint, shape) for frame in clip.frames]) > 0
        used = np.stack([unmasked(frame.source, shape) for frame in clip.frames])
        imaged = lit & used & np.isfinite(rays).all(-1)
        depth = np.exp(log_depth)
        if clip.labelled:
            poses, depth = _labels(clip, poses, depth)
        valid = imaged & np.isfinite(depth) & (depth > 0)
        rays = np.where(np.isfinite(rays), rays, np.array([0, 0, 1], np.float32))
        return Target(poses.astype(np.float32), rays, np.where(valid, depth, 1), valid, void & used & ~valid, imaged)

    def _reconstruct(self, clip: Clip) -> dict[str, Any]:
        network = self._model.network
        images, lenses = [frame.image() for frame in clip.frames], [frame.source.lens for frame in clip.frames]
        rng = np.random.default_rng(int(clip.name, 16))

        def swayed(lens: Lens, width: int, height: int) -> Layout:
            layout = plan_views(lens, width, height)
            turn = Rotation.from_euler("YX", rng.uniform(-SWAY, SWAY, 2), degrees=True).as_matrix()
            return replace(layout, fisheye_from_view=compose(turn, np.zeros(3)) @ layout.fisheye_from_view)

        cut = np.array([bool(frame.source.kind) for frame in clip.frames])
        seen, layouts = through_views(self._model, images, cut, lenses, [None] * len(images), plan=swayed)
        height, width = (side // network.output_stride for side in network.input_size(mean_aspect(images)))
        shape = shrunk((width, height), MAX_CELLS)[::-1]
        valid = np.stack([on_grid(mask.astype(np.uint8), shape) for mask in seen.valid]) > 0
        depth = np.stack([on_grid(grid, shape) for grid in seen.depth])
        void = ~valid
        for index, layout in layouts.items():  # of what lies between the views, the teacher says nothing
            pixels = layout.pinhole.project(_rays(lenses[index], shape) @ layout.fisheye_from_view[:, None, :3, :3])
            void[index] &= layout.pinhole.contains(pixels).any(0)
        log_depth = np.log(np.where(valid, depth, np.nan)).astype(np.float16)
        return {"poses": seen.poses, "log_depth": log_depth, "void": void}


def _labels(clip: Clip, taught_poses: np.ndarray, taught_depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """True poses and range. Labels have no say in where the world lies, nor, if they are not metric, in its scale."""
    depth = np.full_like(taught_depth, np.nan)
    for index, frame in enumerate(clip.frames):
        if frame.depth_file:
            depth[index] = on_grid(np.load(frame.depth_file), depth.shape[1:])
    true = np.array([frame.true_pose for frame in clip.frames])
    ratios = (taught_depth / depth)[np.isfinite(taught_depth / depth)]
    scale = 1.0 if clip.metric or not len(ratios) else float(np.median(ratios))
    return taught_poses[0] @ stretched(invert(true[0]) @ true, scale), scale * depth


def unmasked(source: Source, shape: tuple[int, ...]) -> np.ndarray:
    """The cells that the mask does not cover, even in part."""
    if source.masked is None:
        return np.ones(shape, bool)
    return cv2.resize(source.masked.astype(np.float32), shape[::-1], interpolation=cv2.INTER_AREA) == 0


@lru_cache(maxsize=32)
def _rays(lens: Lens, shape: tuple[int, int]) -> np.ndarray:
    return lens.rays(*shape).astype(np.float32)


def on_grid(grid: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Never blended: half way between two surfaces there is nothing."""
    return cv2.resize(grid, (shape[1], shape[0]), interpolation=cv2.INTER_NEAREST_EXACT)
