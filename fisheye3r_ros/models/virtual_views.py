"""Fisheye frames for a backbone without tokens: cut into pinhole views, reconstructed, and lifted back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from fisheye3r_ros.geometry.lens import Lens, fit_lens
from fisheye3r_ros.geometry.transforms import length
from fisheye3r_ros.models.memory import identity
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.prediction import Prediction, Predictor
from fisheye3r_ros.models.preprocess import as_rgb, mean_aspect, per_image
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.view_layout import Layout, plan_views
from fisheye3r_ros.models.view_warps import cut_views, lift_views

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
