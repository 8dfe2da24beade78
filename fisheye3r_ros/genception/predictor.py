"""GenCeption as the mapper's backbone: a camera's frames are a clip, and a fisheye's a clip for each virtual view."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import cv2
import numpy as np

from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.genception import codecs, prompts, raymap
from fisheye3r_ros.genception.pipeline import Pipeline, Viewing
from fisheye3r_ros.genception.storage import load_pipeline
from fisheye3r_ros.geometry.grids import resized
from fisheye3r_ros.geometry.lens import Lens, fit_lens
from fisheye3r_ros.geometry.transforms import length, normalised, stretched
from fisheye3r_ros.models.clip_predictor import Layers
from fisheye3r_ros.models.loading import load_backbone, names_a_file
from fisheye3r_ros.models.prediction import Prediction, Predictor
from fisheye3r_ros.models.preprocess import as_rgb, per_image
from fisheye3r_ros.models.registry import GENCEPTION
from fisheye3r_ros.models.view_layout import Layout, plan_views
from fisheye3r_ros.models.view_warps import cut_views, lift_views


@dataclass(frozen=True)
class _Frame:
    """What is known of one image. Its grids of normals and of the mask wait until they are asked for."""

    geometry: Prediction
    normals: Callable[[], np.ndarray]
    mask: Callable[[], np.ndarray]


class Genception:
    """A `Predictor` and a `ClipPredictor`. Camera types, first fisheye lenses and places are left to a guide."""

    name, tokens = GENCEPTION, None

    def __init__(self, pipeline: Pipeline, keep_out: Sequence[str], load_guide: Callable[[], Predictor]) -> None:
        """`keep_out` are the phrases, or 'foreground', whose masks take pixels out of the map."""
        self.pipeline, self.device, self._load_guide = pipeline, str(pipeline.device), load_guide
        self._keep_out = [prompts.FOREGROUND if text.lower() == "foreground" else text for text in keep_out]
        pipeline.prompts.prepare([prompts.DEPTH, prompts.RAYMAP, prompts.NORMALS, *self._keep_out])
        # A subscriber must not be what loads a text encoder of 11 GB.
        self._masked = self._keep_out or [prompts.FOREGROUND] * (prompts.FOREGROUND in pipeline.prompts)
        self.layers: tuple[str, ...] = ("normals", "mask") if self._masked else ("normals",)
        self.warnings: list[str] = []
        if pipeline.card.absolute_positions:
            self.warnings.append(
                f"These weights are a small model that sees {pipeline.card.width} x {pipeline.card.height} pixels. "
                "It shows how GenCeption works, and compact maps far better."
            )
        elif self.device == "cpu":
            self.warnings.append(f"{GENCEPTION} is very slow on a CPU: use a GPU, or the backbone compact.")

    @staticmethod
    def load(config: ModelConfig) -> Genception:
        if names_a_file(config.tokens):
            raise Fisheye3RError(
                f"{GENCEPTION} takes no calibration tokens, since it sees fisheyes through virtual views"
            )
        pipeline = load_pipeline(config.weights, config.device, config.precision)
        guide = ModelConfig("compact", device=str(pipeline.device))
        model = Genception(pipeline, config.keep_out, partial(load_backbone, guide))
        model.signature(np.zeros((64, 64, 3), np.uint8))  # so that a guide that cannot be had is refused at the start
        return model

    @cached_property
    def _guide(self) -> Predictor:
        return self._load_guide()

    def fisheye_probability(self, images: Sequence[np.ndarray]) -> np.ndarray:
        return self._guide.fisheye_probability(images)

    def signature(self, image: np.ndarray) -> np.ndarray:
        return self._guide.signature(image)

    def __call__(
        self,
        images: Sequence[np.ndarray],
        *,
        fisheye: Sequence[bool] | None = None,
        lenses: Sequence[Lens | None] | None = None,
        **_hints: Any,
    ) -> Prediction:
        """Of one camera's frames, in the order of time."""
        return self.in_clips([""] * len(images), images, fisheye=fisheye, lenses=lenses)[0]

    def in_clips(
        self,
        cameras: Sequence[str],
        images: Sequence[np.ndarray],
        *,
        fisheye: Sequence[bool] | None = None,
        lenses: Sequence[Lens | None] | None = None,
    ) -> tuple[Prediction, list[Layers]]:
        images = as_rgb(images)
        found: dict[int, _Frame] = {}
        types, lenses = per_image(fisheye, len(images), "fisheye"), per_image(lenses, len(images), "lenses")
        for camera in dict.fromkeys(per_image(cameras, len(images), "cameras")):
            indices = [index for index, name in enumerate(cameras) if name == camera]
            clip, wide, lens = [images[index] for index in indices], types[indices[0]], lenses[indices[0]]
            if len(sizes := {image.shape[:2] for image in clip}) > 1:
                raise Fisheye3RError(
                    f"{GENCEPTION} takes one camera's frames as a clip, and these have the sizes {sizes}"
                )
            if wide is None:
                wide = lens.is_fisheye if lens else self.fisheye_probability(clip).mean() > 0.5
            found.update(zip(indices, (self._fisheye if wide else self._perspective)(clip, lens), strict=True))
        frames = [found[index] for index in range(len(images))]
        whole = Prediction.joined([frame.geometry for frame in frames])
        layers = [self._layers(frame, image.shape) for frame, image in zip(frames, images, strict=True)]
        return replace(whole, signatures=list(map(self.signature, images))), layers

    def _perspective(self, images: list[np.ndarray], lens: Lens | None) -> list[_Frame]:
        """More frames than the model takes become clips that share a frame, which carries the pose and the unit on."""
        most = self.pipeline.card.frames
        frames = self._clip(self.pipeline(images[:most]), lens)
        while len(frames) < len(images):
            shared, *rest = self._clip(self.pipeline(images[len(frames) - 1 :][:most]), lens)
            last = frames[-1].geometry
            scale = float(np.median(last.depth[0] / shared.geometry.depth[0]))
            for frame in rest:
                poses, (depth,) = last.poses @ stretched(frame.geometry.poses, scale), frame.geometry.depth
                frames.append(replace(frame, geometry=replace(frame.geometry, poses=poses, depth=[scale * depth])))
        return frames

    def _clip(self, seen: Viewing, lens: Lens | None) -> list[_Frame]:
        colours, cameras = seen.video(prompts.DEPTH), seen.video(prompts.RAYMAP)
        depth, (rows, columns) = codecs.decode_depth(colours), colours.shape[1:3]
        rays = lens.rays(rows, columns) if lens else _pinhole_rays(raymap.decode_rays(cameras))
        poses, ahead = raymap.decode_poses(cameras, rays), rays[..., 2] > 0.05
        rays = np.where(ahead[..., None], rays, (0, 0, 1)).astype(np.float32)
        # A network in doubt mixes colours, which takes them off the codec's walk.
        confidence = 1 + 1 / (0.1 + length(colours - codecs.encode_depth(depth)))
        normals, mask = cache(seen.normals), cache(lambda: np.any([seen.mask(text) for text in self._masked], 0))
        valid = ahead & (depth > 0) & (depth < codecs.SKY)
        if self._keep_out:  # and a cell more, since depth is blurred across a silhouette
            valid &= np.array([cv2.dilate(x.astype(np.uint8), np.ones((3, 3), np.uint8)) for x in mask()]) == 0
        ranges = depth.clip(min=1e-3) / rays[..., 2]
        whole = Prediction(poses, [rays] * seen.frames, [*ranges], [*confidence], [*valid], np.zeros(seen.frames, bool))
        return [_Frame(whole[i : i + 1], partial(_at, normals, i), partial(_at, mask, i)) for i in range(seen.frames)]

    def _fisheye(self, images: list[np.ndarray], lens: Lens | None) -> list[_Frame]:
        if lens is None:
            guess = self._guide(images[:1], fisheye=[True])
            valid = guess.valid[0] if guess.valid[0].mean() > 0.2 else None
            lens = fit_lens(guess.rays[0], images[0].shape[1], images[0].shape[0], valid, terms=0)
        layout = plan_views(lens, self.pipeline.card.width, self.pipeline.card.height)
        cuts = zip(*(cut_views(image, lens, layout) for image in images), strict=True)
        clips = [self._perspective(list(clip), layout.pinhole) for clip in cuts]
        return [_lifted(views, lens, layout) for views in zip(*clips, strict=True)]

    def _layers(self, frame: _Frame, shape: tuple[int, ...]) -> Layers:
        pictures = {
            "normals": lambda: codecs.as_bytes(codecs.encode_directions(normalised(resized(frame.normals(), shape)))),
            "mask": lambda: codecs.as_bytes(resized(frame.mask().astype(np.float32), shape).round()),
        }
        return {name: pictures[name] for name in self.layers}


def _at(video: Callable[[], np.ndarray], index: int) -> np.ndarray:
    return video()[index]


def _pinhole_rays(rays: np.ndarray) -> np.ndarray:
    """The centred pinhole nearest to these rays. The image was stretched, so it has two focal lengths."""
    usable, axes = rays[..., 2] > 0.1, np.meshgrid(*(np.arange(n) - (n - 1) / 2 for n in rays.shape[1::-1]))
    slopes = rays[usable][:, :2] / rays[usable][:, 2:]
    x, y = (axis * (axis[usable] @ slopes[:, i]) / (axis[usable] @ axis[usable] + 1e-9) for i, axis in enumerate(axes))
    return normalised(np.stack([x, y, np.ones_like(x)], -1))


def _lifted(views: Sequence[_Frame], lens: Lens, layout: Layout) -> _Frame:
    """Each view's world is its own first frame, and is turned into that of the fisheye."""
    seen, turns = Prediction.joined([view.geometry for view in views]), layout.fisheye_from_view[:, :3, :3]
    geometry = lift_views(replace(seen, poses=layout.fisheye_from_view @ seen.poses), lens, layout)

    def gathered(grids: Sequence[np.ndarray]) -> np.ndarray:
        """From the view that has each ray nearest to its middle."""
        rays, (rows, columns) = geometry.rays[0] @ turns[:, None], grids[0].shape[:2]
        pinhole = layout.pinhole.resized(columns, rows)
        cells = np.nan_to_num(pinhole.project(rays), nan=-1)
        inside = pinhole.contains(cells)
        best = np.where(inside, rays[..., 2], -1).argmax(0)
        column, row = np.take_along_axis(cells, best[None, ..., None], 0)[0].round().astype(int).transpose(2, 0, 1)
        values = np.array(grids)[best, row.clip(0, rows - 1), column.clip(0, columns - 1)]
        values[~inside.any(0)] = 0
        return values

    return _Frame(
        geometry,
        lambda: gathered([view.normals() @ turn.T for view, turn in zip(views, turns, strict=True)]),
        lambda: gathered([view.mask() for view in views]),
    )
