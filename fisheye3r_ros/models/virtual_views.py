"""Fisheye frames for a backbone without tokens: cut into pinhole views, reconstructed, and lifted back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import combinations, pairwise
from typing import Any

import cv2
import numpy as np

from fisheye3r_ros.geometry.grids import shrunk, to_grid
from fisheye3r_ros.geometry.lens import Equirectangular, Lens, fit_lens
from fisheye3r_ros.geometry.transforms import compose, invert, length, nearest_rotation
from fisheye3r_ros.models.memory import identity
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.prediction import Prediction, Predictor
from fisheye3r_ros.models.preprocess import as_rgb, mean_aspect, per_image, resample
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.view_layout import Layout, plan_views

AGREEMENT = np.radians(15)  # views that put the camera further than this from the others' answer are left out
MIN_OVERLAP = 20  # cells
LENS_DRIFT = np.radians(0.5)  # a frame is not cut again for a lens that has changed by less


class VirtualViews:
    """A `Predictor` that shows its model only perspective images, and the kinds that it has tokens for.

    Where camera types or lenses are not given they come from the guide, a model with tokens that is loaded on demand.
    """

    def __init__(self, model: Model, load_guide: Callable[[], Predictor]) -> None:
        self.model, model.remembers = model, True
        self.name, self.device = model.name, model.device
        self._load_guide = cache(load_guide)
        self._cut_kinds: frozenset[Kind] = frozenset()
        self._cut_with: dict[Hashable, Lens] = {}  # for each image of the last call

    @property
    def tokens(self) -> str | None:
        return self.model.tokens

    @property
    def warnings(self) -> list[str]:
        return self.model.warnings + [
            f"{self.name} has no calibration tokens for {kind.name.lower()} frames, so each is cut into virtual "
            "pinhole views, which is slower. To avoid that, distil tokens on your recordings (fisheye3r distill BAG "
            f"--backbone {self.name} --out FILE) and give that file as the tokens."
            for kind in sorted(self._cut_kinds.difference(self.model.kinds))
        ]

    @property
    def _guide(self) -> Predictor:
        return self.model if Kind.FISHEYE in self.model.kinds else self._load_guide()

    def fisheye_probability(self, images: Sequence[np.ndarray]) -> np.ndarray:
        return self._guide.fisheye_probability(images)

    def signature(self, image: np.ndarray) -> np.ndarray:
        return self.model.signature(image)

    def __call__(
        self,
        images: Sequence[np.ndarray],
        *,
        resize: bool = True,
        fisheye: Sequence[bool] | None = None,
        lenses: Sequence[Lens | None] | None = None,
        poses: Sequence[np.ndarray | None] | None = None,
        dense: Sequence[bool] | None = None,
    ) -> Prediction:
        images = as_rgb(images)
        count = len(images)
        lenses, poses = per_image(lenses, count, "lenses"), per_image(poses, count, "poses")
        is_fisheye = np.array(
            per_image(self._types(images, lenses) if fisheye is None else fisheye, count, "fisheye"), bool
        )
        kinds = list(map(Kind.of, is_fisheye, lenses))
        cut = np.array([bool(kind) and kind not in self.model.kinds for kind in kinds])
        if not cut.any():
            return self.model(
                images, resize=resize, fisheye=is_fisheye.tolist(), lenses=lenses, poses=poses, dense=dense
            )
        self._cut_kinds |= {kind for kind, is_cut in zip(kinds, cut, strict=True) if is_cut}
        lenses = self._cutting_lenses(images, cut, lenses)
        whole, _ = through_views(
            self.model, images, cut, lenses, poses, resize=resize, adapted=is_fisheye & ~cut, dense=dense
        )
        return replace(whole, signatures=list(map(self.signature, images)))

    def _types(self, images: list[np.ndarray], lenses: list[Lens | None]) -> list[bool]:
        return [
            lens.is_fisheye if lens else self.fisheye_probability([image])[0] > 0.5
            for image, lens in zip(images, lenses, strict=True)
        ]

    def _cutting_lenses(self, images: list[np.ndarray], cut: np.ndarray, lenses: list) -> list:
        """A frame keeps the lens of the last call if it can, so that its views are the same and need no encoding.

        A fisheye that has none gets a first estimate.
        """
        lenses, keys = lenses.copy(), {index: identity(images[index]) for index in np.flatnonzero(cut)}
        for index, key in keys.items():
            if (last := self._cut_with.get(key)) and (lenses[index] is None or _alike(last, lenses[index])):
                lenses[index] = last
        if unknown := [index for index in keys if lenses[index] is None]:
            guess = self._guide([images[index] for index in unknown], fisheye=[True] * len(unknown))
            for index, rays, valid in zip(unknown, guess.rays, guess.valid, strict=True):
                height, width = images[index].shape[:2]
                lenses[index] = fit_lens(rays, width, height, valid if valid.mean() > 0.2 else None, terms=0)
        self._cut_with = {key: lenses[index] for index, key in keys.items()}
        return lenses


def _alike(a: Lens, b: Lens) -> bool:
    return type(a) is type(b) and not (length(a.rays(16, 16) - b.rays(16, 16)) > LENS_DRIFT).any()


def through_views(
    model: Model,
    images: Sequence[np.ndarray],
    cut: np.ndarray,
    lenses: Sequence[Any],
    poses: Sequence[np.ndarray | None],
    *,
    resize: bool = True,
    adapted: np.ndarray | None = None,
    dense: Sequence[bool] | None = None,
    plan: Callable[[Lens, int, int], Layout] = plan_views,
) -> tuple[Prediction, dict[int, Layout]]:
    """One scene, and the layouts of the images that are `cut`, which need lenses. Only `adapted` ones read tokens."""
    # The views take the shape of the other frames, if there are any, so that none needs padding.
    shaping = [image for image, is_cut in zip(images, cut, strict=True) if not is_cut] or images
    height, width = model.network.input_size(mean_aspect(shaping)) if resize else images[0].shape[:2]
    layouts = {index: plan(lenses[index], width, height) for index in np.flatnonzero(cut).tolist()}
    views, starts = [], [0]
    for index, (image, lens, pose) in enumerate(zip(images, lenses, poses, strict=True)):
        if layout := layouts.get(index):
            cuts = zip(cut_views(image, lens, layout), layout.fisheye_from_view, strict=True)
            views += [(view, False, layout.pinhole, None if pose is None else pose @ turn) for view, turn in cuts]
        else:
            views.append((image, adapted is not None and adapted[index], lens, pose))
        starts.append(len(views))

    view_images, fisheye, view_lenses, view_poses = zip(*views, strict=True)
    wanted = None if dense is None else np.repeat(per_image(dense, len(images), "dense"), np.diff(starts)).tolist()
    seen = model(view_images, resize=resize, fisheye=fisheye, lenses=view_lenses, poses=view_poses, dense=wanted)
    parts = [seen[start:end] for start, end in pairwise(starts)]
    for index, layout in layouts.items():
        parts[index] = lift_views(parts[index], lenses[index], layout)
    return Prediction.joined(parts), layouts


def cut_views(image: np.ndarray, lens: Lens, layout: Layout) -> list[np.ndarray]:
    """What each pinhole of the layout sees of a fisheye image. It is black where the fisheye sees nothing."""
    size, maps = _cutting(lens, layout)
    source = resample(image, size[1], size[0])
    border = cv2.BORDER_REPLICATE if isinstance(lens, Equirectangular) else cv2.BORDER_CONSTANT
    return [cv2.remap(source, where[..., 0], where[..., 1], cv2.INTER_LINEAR, borderMode=border) for where in maps]


def lift_views(views: Prediction, lens: Lens, layout: Layout) -> Prediction:
    """The one fisheye frame that a layout's views were cut from. Range, unlike z, is the same in all their frames."""
    pose = _consensus(views.poses @ invert(layout.fisheye_from_view))[None]
    if not views.depth[-1].size:  # only the pose was wanted
        return replace(views[-1:], poses=pose, is_fisheye=np.array([True]), signatures=[])
    lifting = _lifting(lens, layout, views.depth[0].shape)
    log_depth, confidence, valid, border = _on_fisheye_grid(views, lifting)
    weights = border * confidence * valid
    log_depth += _log_scales(log_depth, weights > 0)[:, None, None]

    total = weights.sum(0)
    shares = weights / np.where(total > 0, total, 1)
    return Prediction(
        poses=pose,
        rays=[lifting.rays.copy()],
        depth=[np.exp((shares * log_depth).sum(0))],
        confidence=[(shares * confidence).sum(0).clip(min=1)],
        valid=[(border * valid).sum(0) > 0.5 * border.sum(0)],
        is_fisheye=np.array([True]),
    )


@dataclass(frozen=True)
class _Lifting:
    rays: np.ndarray  # (h, w, 3) of the fisheye grid
    cells: np.ndarray  # (views, h, w, 2) where each lies in each view's grid
    border: np.ndarray  # (views, h, w) from 1 in a view's middle to 0 at its edge and beyond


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
    rays = lens.rays(rows, columns)
    pixels = np.nan_to_num(layout.pinhole.project(rays @ turns[:, None]), nan=-1)
    border = (1 - abs(2 * (pixels + 0.5) / size - 1)).clip(min=0).prod(-1)
    rays = np.where(np.isfinite(rays), rays, (0, 0, 1))
    return _Lifting(*(x.astype(np.float32) for x in (rays, to_grid(pixels, size, view_shape), border)))


def _on_fisheye_grid(views: Prediction, lifting: _Lifting) -> tuple[np.ndarray, ...]:
    """Each view's log range, confidence, validity and border weight, all (views, h, w)."""
    layers = []
    for depth, confidence, valid, cells in zip(views.depth, views.confidence, views.valid, lifting.cells, strict=True):
        fields = np.dstack([np.log(np.where(valid, depth, 1)), np.where(valid, confidence, 1), valid]).astype(
            np.float32
        )
        layers.append(
            cv2.remap(fields, cells[..., 0], cells[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        )
    log_depth, confidence, valid_share = np.moveaxis(np.array(layers), -1, 0)
    return log_depth, confidence, valid_share > 0.999, lifting.border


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
