"""What the adapted model is shown of a clip, and how its answer is brought back to the target's grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from fisheye3r_ros.geometry.grids import shrunk, to_grid
from fisheye3r_ros.geometry.lens import Equirectangular, KannalaBrandt, Lens, pixel_grid
from fisheye3r_ros.models.backbone import Backbone, Output
from fisheye3r_ros.models.model import as_hints, as_input
from fisheye3r_ros.models.preprocess import Placement, mean_aspect, resample
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.tokens import Tokens, put_on
from fisheye3r_ros.training.distillation.clips import Clip
from fisheye3r_ros.training.distillation.teacher import Target

WARP_AREA = 2  # of a synthetic image, in network inputs
RIG_SHARE = 0.8  # of the lessons, which are padded as the whole rig's windows are
_MIRROR = np.diag(np.array([-1, 1, 1, 1], np.float32))


@dataclass(frozen=True, eq=False)
class Lesson:
    images: list[np.ndarray]
    lenses: list[Lens]  # of those images
    kinds: list[Kind]
    where: np.ndarray  # (views, h, w, 2) the pixel of its image that shows each cell of the target
    target: Target
    hinted: bool = False  # whether a backbone that takes lenses is told them
    real: bool = False  # whether its fisheye views were taken through a real lens
    aspect: float | None = None  # of the network's input; by default the images' mean

    @staticmethod
    def of(clip: Clip, target: Target) -> Lesson:
        """The frames as they were taken."""
        lenses = [frame.source.lens for frame in clip.frames]
        _, rows, columns = target.depth.shape
        where = np.stack([pixel_grid(rows, columns, lens.width, lens.height) for lens in lenses])
        kinds = [frame.source.kind for frame in clip.frames]
        images = [frame.image() for frame in clip.frames]
        return Lesson(images, lenses, kinds, where, target, real=clip.wide, aspect=clip.aspect)

    def through(self, index: int, lens: Lens, kind: Kind) -> Lesson:
        """One view as another lens would have taken it. What that lens does not see leaves the target."""
        images, lenses, kinds, where = self.images.copy(), self.lenses.copy(), self.kinds.copy(), self.where.copy()
        images[index], lenses[index], kinds[index] = rephotograph(images[index], lenses[index], lens), lens, kind
        pixels = lens.project(self.target.rays[index])
        shown = np.ones_like(self.target.valid)
        shown[index], where[index] = lens.contains(pixels) & self.target.imaged[index], np.nan_to_num(pixels)
        masks = {name: getattr(self.target, name) & shown for name in ("valid", "void", "imaged")}
        return replace(
            self, images=images, lenses=lenses, kinds=kinds, where=where, target=self.target._replace(**masks)
        )

    def mirrored(self) -> Lesson:
        poses, rays, *grids = self.target
        target = Target(_MIRROR @ poses @ _MIRROR, rays[:, :, ::-1] @ _MIRROR[:3, :3], *(x[:, :, ::-1] for x in grids))
        where = (
            self.where[:, :, ::-1] * (-1, 1) + np.array([(lens.width - 1, 0) for lens in self.lenses])[:, None, None]
        )
        images = [cv2.flip(image, 1) for image in self.images]
        lenses = [replace(lens, cx=lens.width - 1 - lens.cx) for lens in self.lenses]
        return replace(self, images=images, lenses=lenses, where=where, target=target)


def rephotograph(image: np.ndarray, source: Lens, lens: Lens) -> np.ndarray:
    """What `lens` sees of an image. It is black where the image has nothing."""
    size = shrunk(
        (source.width, source.height), int(source.width * source.height * (1.5 * lens.focal / source.focal) ** 2)
    )
    pixels = np.nan_to_num(source.resized(*size).project(lens.rays()), nan=-2).astype(np.float32)
    return cv2.remap(resample(image, size[1], size[0]), pixels[..., 0], pixels[..., 1], cv2.INTER_LINEAR)


def random_fisheye(rng: Generator, source: Lens, size: tuple[int, int]) -> Lens:
    """A Kannala-Brandt lens from mild to strong, off centre, in which the source's picture may be cropped."""
    width, height = size
    reach = np.arccos(np.nanmin(source.rays(9, 9)[..., 2]))
    k1 = rng.uniform(-0.3, 0.1) / max(reach, 1) ** 2
    focal = np.hypot(width, height) / 2 * rng.uniform(0.6, 1.15) / (reach * (1 + k1 * reach**2))
    cx, cy = (np.array(size) - 1) / 2 + rng.normal(0, 0.02, 2) * size
    return KannalaBrandt(width, height, focal, focal * rng.uniform(0.98, 1.02), cx, cy, (k1,))


def distorted(lesson: Lesson, rng: Generator, network: Backbone, kind: Kind) -> Lesson:
    """The paper's synthesis: all views of a perspective clip, or now and then only some, through one random lens."""
    first = lesson.lenses[0]
    aspect = 2 if kind == Kind.PANORAMA else rng.choice([1, first.width / first.height])
    height, width = (round(side * WARP_AREA**0.5) for side in network.input_size(aspect))
    size = width, height
    lens = Equirectangular.whole_sphere(*size) if kind == Kind.PANORAMA else random_fisheye(rng, first, size)
    count = len(lesson.images)
    for index in rng.permutation(count)[: count if rng.random() < 0.7 else rng.integers(1, count)]:
        lesson = lesson.through(index, lens, kind)
    return lesson


def varied(lesson: Lesson, rng: Generator) -> Lesson:
    """Mirrored, exposed and cropped at random, so that tokens learn the lens and not the recording."""
    if rng.random() < 0.15:
        zoom = rng.uniform(0.9, 1.7)
        for index, (lens, kind) in enumerate(zip(lesson.lenses, lesson.kinds, strict=True)):
            if kind == Kind.FISHEYE:
                lesson = lesson.through(index, replace(lens, fx=zoom * lens.fx, fy=zoom * lens.fy), kind)
    gains, gamma = np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.03, 3)), np.exp(rng.normal(0, 0.12))
    table = (255 * gains * np.linspace(0, 1, 256)[:, None, None] ** gamma).clip(0, 255).round().astype(np.uint8)
    lesson = replace(lesson, images=[cv2.LUT(image, table) for image in lesson.images], hinted=rng.random() < 0.5)
    if rng.random() > RIG_SHARE:
        lesson = replace(lesson, aspect=None)
    return lesson.mirrored() if rng.random() < 0.5 else lesson


def placed(
    network: Backbone, images: Sequence[np.ndarray], aspect: float | None = None
) -> tuple[Tensor, list[Placement]]:
    canvas = network.input_size(aspect or mean_aspect(images))
    placements = [Placement.fit(image.shape, canvas, network.output_stride) for image in images]
    return as_input(network, images, placements), placements


def answer(network: Backbone, tokens: Tokens | None, lesson: Lesson) -> Output:
    """The adapted model's output on the target's grid, so with the warp undone. Poses need no such step."""
    images, placements = placed(network, lesson.images, lesson.aspect)
    nothing = [None] * len(placements)
    hints = as_hints(placements, lesson.lenses, nothing, nothing) if lesson.hinted and network.takes_hints else None
    put_on(network, tokens)
    with network.autocast():
        output = network(images, np.array([lesson.kinds]), hints)

    cells = []
    for pixels, lens, at in zip(lesson.where, lesson.lenses, placements, strict=True):
        inside = to_grid(pixels, (lens.width, lens.height), (at.height, at.width))
        # Clamped half a cell inside, so that nothing is read from the padding.
        edge = (network.output_stride - 1) / 2
        inside = inside.clip(edge, np.array([at.width, at.height]) - 1 - edge)
        cells.append((2 * (inside + at.margins[::-1]) + 1) / at.canvas[::-1] - 1)
    scalars = torch.stack([output.depth.clamp_min(1e-6).log(), output.confidence, output.valid_logit], -1)
    dense = torch.cat([output.rays, scalars], -1)[0].float().permute(0, 3, 1, 2)
    grid = torch.from_numpy(np.array(cells, np.float32)).to(dense.device)
    back = F.grid_sample(dense, grid, padding_mode="border", align_corners=False).permute(0, 2, 3, 1)[None]
    log_depth, confidence, valid_logit = back[..., 3:].unbind(-1)
    return Output(output.poses.float(), F.normalize(back[..., :3], dim=-1), log_depth.exp(), confidence, valid_logit)
