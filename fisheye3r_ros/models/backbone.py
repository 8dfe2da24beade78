"""What the backbones have in common: tensors in, tensors out, differentiable, and batched over scenes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fisheye3r_ros.models.block import Block
from fisheye3r_ros.models.encoder import PATCH, Encoder, Stem
from fisheye3r_ros.models.hub import Source
from fisheye3r_ros.models.precision import autocast
from fisheye3r_ros.models.readers import Fisheye
from fisheye3r_ros.models.trunk import Trunk


class Output(NamedTuple):
    """In float32, each with (scenes, views) in front. Grids span the network's input, edge to edge."""

    poses: Tensor  # (4, 4) camera to world
    rays: Tensor  # (h, w, 3) unit
    depth: Tensor  # (h, w) range along the ray
    confidence: Tensor  # (h, w) at least 1
    valid_logit: Tensor  # (h, w) positive where the pixel has a point
    descriptors: Tensor | None = None  # (rows, columns, channels) by which to match the views' points

    def apply(self, function: Callable[[Tensor], Tensor]) -> Output:
        return self._replace(**{name: function(x) for name, x in self._asdict().items() if x is not None})


@dataclass(frozen=True)
class Hints:
    """What is already known about each view of a single scene, on the network's input grid."""

    rays: Sequence[np.ndarray | None]  # (H, W, 3) unit
    depth: Sequence[np.ndarray | None]  # (H, W) range along the ray, 0 where unknown
    poses: Sequence[np.ndarray | None]  # (4, 4) camera to any world
    metric: Sequence[bool]  # whether the view's depth and pose are in metres


class Backbone(nn.Module):
    """An encoder, a trunk and heads. Subclasses are listed in `registry.BACKBONES`."""

    name: ClassVar[str]
    takes_hints: ClassVar[bool] = False
    padding: ClassVar[int] = 0  # the grey level around an image that does not fill the input
    output_stride: ClassVar[int] = 1  # input pixels per output cell; it divides the patch size
    widest_ray: ClassVar[float] = np.pi  # the angle from the optical axis beyond which it can express nothing

    encoder: Encoder
    trunk: Trunk
    source: Source

    @classmethod
    def load(cls, source: Source, device: torch.device, dtype: torch.dtype) -> Backbone:
        """The frozen network of a checkpoint."""
        raise NotImplementedError

    def input_size(self, aspect: float) -> tuple[int, int]:
        """The height and width, in whole patches, at which to run images of this width-to-height ratio."""
        raise NotImplementedError

    def decode(self, stem: Stem, fisheye: Fisheye | None = None, hints: Hints | None = None) -> Output:
        """Everything after layer L0."""
        raise NotImplementedError

    def forward(self, images: Tensor, fisheye: Fisheye | None = None, hints: Hints | None = None) -> Output:
        """Images are RGB in [0, 1], (scenes, views, 3, H, W). In half precision, call it within `autocast()`."""
        return self.decode(self.encoder.stem(images), fisheye, hints)

    @property
    def device(self) -> torch.device:
        return self.encoder.patch_embed.weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.encoder.patch_embed.weight.dtype

    def autocast(self) -> torch.autocast:
        return autocast(self.device, self.dtype)

    def adapted_blocks(self) -> dict[str, Block]:
        """The layers that own calibration tokens, under their names in a token file."""
        blocks = {f"encoder.{index}": block for index, block in enumerate(self.encoder.blocks)}
        blocks = dict(list(blocks.items())[self.encoder.spec.stem_depth :])
        blocks |= {f"trunk.{index}": block for index, block in enumerate(self.trunk)}
        return {name: block for name, block in blocks.items() if isinstance(block, Block)}


def whole_patches(pixels: float) -> int:
    return PATCH * max(1, round(pixels / PATCH))
