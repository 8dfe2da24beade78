"""The DINOv2 image encoder, cut in two at layer L0, where the camera type is read."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.models.block import Blocks, BlockSpec
from fisheye3r_ros.models.checkpoint import Checkpoint
from fisheye3r_ros.models.hub import find_checkpoint
from fisheye3r_ros.models.readers import Fisheye, frame_readers

PATCH = 14
TABLE_SIDE = 37
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
DINOV2_SMALL = "facebook/dinov2-small"

# From the names in the hub's DINOv2 files to ours. A trailing #n marks the nth part of a tensor that we hold whole.
_HUB_NAMES = (
    (r"^embeddings\.mask_token$", ""),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    *(
        (rf"attention\.attention\.{part}\.(\w+)", rf"attn.qkv.\1#{n}")
        for n, part in enumerate(("query", "key", "value"))
    ),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
)

# The same for the tensors of DINOv2's own code, which the large backbones' files hold.
DINOV2_NAMES = (
    (r".*\.mask_token$", ""),
    (r"patch_embed\.proj\.", "patch_embed."),
    (r"mlp\.w12\.", "mlp.fc1."),
    (r"mlp\.w3\.", "mlp.fc2."),
)


Finished = dict[tuple[int, ...], list[Tensor]]  # one view's outputs of the encoder, by its kind and the taps


@dataclass(frozen=True)
class EncoderSpec:
    block: BlockSpec
    depth: int
    stem_depth: int  # L0: the layers before the classifier, which have no calibration tokens
    registers: int = 0
    final_norm: bool = True


@dataclass(frozen=True)
class Stem:
    """Views after layer L0. Calibration tokens have not touched them, so they can be kept and used again."""

    tokens: Tensor  # (scenes, views, class token + registers + patches, width)
    grid: tuple[int, int]  # patches down and across
    # For one scene of a stream: what the encoder has made of each view before, to which it adds,
    finished: Sequence[Finished] = ()
    # and the only views whose grids are of use. A backbone gives grids for just these, or for all.
    dense: Sequence[int] | None = None

    def for_dense(self, x: Tensor) -> Tensor:
        """Those views of (scenes, views, ...)."""
        return x if self.dense is None else torch.stack([x[:, view] for view in self.dense], 1)

    @property
    def size(self) -> tuple[int, int]:
        return PATCH * self.grid[0], PATCH * self.grid[1]

    @property
    def class_token(self) -> Tensor:
        return self.tokens[:, :, 0]

    @property
    def signatures(self) -> Tensor:
        """(scenes, views, 2 x width): the class token and the mean patch, which are alike for views of one place."""
        tokens = F.normalize(self.tokens.float(), dim=-1)
        return torch.cat([tokens[:, :, 0], tokens[:, :, -self.grid[0] * self.grid[1] :].mean(2)], -1)


class Encoder(nn.Module):
    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        width = spec.block.width
        self.spec = spec
        self.patch_embed = nn.Conv2d(3, width, PATCH, stride=PATCH)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + TABLE_SIDE**2, width))
        self.register_tokens = nn.Parameter(torch.zeros(1, spec.registers, width)) if spec.registers else None
        self.blocks = Blocks(spec.block, spec.depth)
        self.norm = nn.LayerNorm(width, eps=spec.block.eps) if spec.final_norm else nn.Identity()
        self._positions: dict[tuple[tuple[int, int], torch.device], Tensor] = {}

    @torch.no_grad()
    def stem(self, images: Tensor) -> Stem:
        """Run RGB images in [0, 1], of shape (scenes, views, 3, H, W), up to L0. No graph is kept."""
        grid = (images.shape[-2] // PATCH, images.shape[-1] // PATCH)
        channels = zip(images.flatten(0, 1).unbind(1), IMAGENET_MEAN, IMAGENET_DEVIATION, strict=True)
        normalised = torch.stack([(channel - mean) / deviation for channel, mean, deviation in channels], dim=1)
        patches = self.patch_embed(normalised).flatten(2).transpose(1, 2)
        x = torch.cat([self.cls_token.expand(len(patches), -1, -1), patches], dim=1) + self._position_table(grid)
        if self.register_tokens is not None:
            x = torch.cat([x[:, :1], self.register_tokens.expand(len(x), -1, -1), x[:, 1:]], dim=1)
        return Stem(self.blocks(x, stop=self.spec.stem_depth).unflatten(0, images.shape[:2]), grid)

    def forward(self, stem: Stem, fisheye: Fisheye | None = None, taps: Collection[int] = ()) -> list[Tensor]:
        """Finish encoding. Gives the outputs of the layers `taps` (L0 - 1 or later) and then the last layer's.

        Each has passed the final norm and is (scenes, views, class token + patches, width), without registers.
        """
        if not stem.finished:
            return self._finish(stem.tokens, fisheye, taps)
        kinds = np.zeros(len(stem.finished), int) if fisheye is None else np.asarray(fisheye[0], int)
        views = [(finished, (kind, *taps)) for finished, kind in zip(stem.finished, kinds.tolist(), strict=True)]

        def keep(indices: Sequence[int], layers: list[Tensor]) -> None:
            for row, (finished, key) in enumerate(views[index] for index in indices):
                finished[key] = [layer[0, row] for layer in layers]

        if new := [index for index, (finished, key) in enumerate(views) if key not in finished]:
            keep(new, self._finish(torch.stack([stem.tokens[:, index] for index in new], 1), kinds[None, new], taps))
        layers = [torch.stack(layer)[None] for layer in zip(*(finished[key] for finished, key in views), strict=True)]
        keep(range(len(views)), layers)  # which frees the batches that they came from
        return layers

    def _finish(self, tokens: Tensor, fisheye: Fisheye | None, taps: Collection[int]) -> list[Tensor]:
        x, readers, kept = tokens.flatten(0, 1), frame_readers(fisheye), []
        for start, stop in pairwise([self.spec.stem_depth, *sorted(tap + 1 for tap in taps), self.spec.depth]):
            x = self.blocks(x, None, readers, start, stop) if stop > start else x
            kept.append(x)
        if self.spec.registers:
            kept = [torch.cat([x[:, :1], x[:, 1 + self.spec.registers :]], dim=1) for x in kept]
        return [self.norm(x).unflatten(0, tokens.shape[:2]) for x in kept]

    def _position_table(self, grid: tuple[int, int]) -> Tensor:
        if grid == (TABLE_SIDE, TABLE_SIDE):
            return self.pos_embed
        key = (grid, self.pos_embed.device)
        if key not in self._positions:
            table = self.pos_embed[:, 1:].unflatten(1, (TABLE_SIDE, TABLE_SIDE)).permute(0, 3, 1, 2)
            # The encoders with and without registers were trained with different resampling.
            if self.spec.registers:
                table = F.interpolate(table, size=grid, mode="bicubic", antialias=True)
            else:
                table = F.interpolate(table, scale_factor=[(side + 0.1) / TABLE_SIDE for side in grid], mode="bicubic")
            self._positions[key] = torch.cat([self.pos_embed[:, :1], table.flatten(2).transpose(1, 2)], dim=1)
        return self._positions[key]


def large_encoder(narrow: int, registers: int) -> Encoder:
    """DINOv2-large, every width divided by `narrow`."""
    return Encoder(EncoderSpec(BlockSpec(1024).narrowed(narrow), 24, stem_depth=12, registers=registers))


def load_dinov2(
    stem_depth: int,
    weights: str = DINOV2_SMALL,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
) -> Encoder:
    """The frozen DINOv2-small, from a hub id, a folder laid out like the hub's, or its file."""
    checkpoint = Checkpoint(find_checkpoint(weights), _HUB_NAMES)
    return checkpoint.build(lambda: Encoder(EncoderSpec(BlockSpec(384), 12, stem_depth)), device, dtype)
