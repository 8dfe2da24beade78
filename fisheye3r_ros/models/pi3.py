"""Pi3 (Wang et al., 2025). No view is special, and its points lie in front of the camera's plane."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.models.backbone import Backbone, Hints, Output
from fisheye3r_ros.models.block import Blocks, BlockSpec
from fisheye3r_ros.models.checkpoint import Checkpoint
from fisheye3r_ros.models.encoder import DINOV2_NAMES, PATCH, Stem, large_encoder
from fisheye3r_ros.models.heads import (
    POSE_HEAD_NAMES,
    PoseHead,
    nearest_rotation,
    poses_from,
    rays_and_range,
    unpatchify,
)
from fisheye3r_ros.models.hub import Source
from fisheye3r_ros.models.precision import OutputLinear
from fisheye3r_ros.models.readers import Fisheye
from fisheye3r_ros.models.rope import Rope, rope_table
from fisheye3r_ros.models.trunk import Trunk

NAMES = (
    (r"^image_(mean|std)$", ""),  # ImageNet's, as for every encoder
    (r"^decoder\.", "trunk."),
    (r"_head\.proj\.", "_head."),
    *DINOV2_NAMES,
    *POSE_HEAD_NAMES,
)
MAX_PIXELS = 255_000
REGISTERS = 5
MIN_LOGIT = math.log(1 / 9)  # it has no sky mask, so a pixel goes if it is thought right less than one time in ten


class Decoder(nn.Module):
    """A few more layers within each view, ahead of one head."""

    def __init__(self, block: BlockSpec, outputs: int) -> None:
        super().__init__()
        self.projects = nn.Linear(2 * block.width, block.width)
        self.blocks = Blocks(block, 5)
        self.linear_out = nn.Linear(block.width, outputs)

    def forward(self, x: Tensor, rope: Rope) -> Tensor:
        decoded = self.linear_out(self.blocks(self.projects(x.flatten(0, 1)).float(), rope))
        return decoded[:, REGISTERS:].unflatten(0, x.shape[:2])


class Pi3(Backbone):
    name = "pi3"
    widest_ray = math.pi / 2

    def __init__(self, narrow: int = 1) -> None:
        super().__init__()
        width = 1024 // narrow
        self.encoder = large_encoder(narrow, registers=4)
        self.register_token = nn.Parameter(torch.zeros(1, 1, REGISTERS, width))
        self.trunk = Trunk(BlockSpec(1024, qk_norm=True).narrowed(narrow), 36)
        plain = BlockSpec(1024, layer_scale=False).narrowed(narrow)
        self.point_decoder, self.point_head = Decoder(plain, width), OutputLinear(width, 3 * PATCH**2)
        self.conf_decoder, self.conf_head = Decoder(plain, width), OutputLinear(width, PATCH**2)
        self.camera_decoder, self.camera_head = Decoder(plain, width // 2), PoseHead(width // 2, rotation_size=9)

    @classmethod
    def load(cls, source: Source, device: torch.device, dtype: torch.dtype) -> Pi3:
        checkpoint = Checkpoint(source, NAMES)
        return checkpoint.build(lambda: cls(checkpoint.narrowing("register_token", 1024)), device, dtype)

    def input_size(self, aspect: float) -> tuple[int, int]:
        patches = MAX_PIXELS / PATCH**2
        rows = max(1, round(math.sqrt(patches / aspect)))
        return PATCH * rows, PATCH * max(1, min(round(rows * aspect), int(patches / rows)))

    def decode(self, stem: Stem, fisheye: Fisheye | None = None, hints: Hints | None = None) -> Output:
        (encoded,) = self.encoder(stem, fisheye)
        x = torch.cat([self.register_token.expand(*encoded.shape[:2], -1, -1), encoded[:, :, 1:]], dim=2)
        rope = rope_table(stem.grid, REGISTERS, self.encoder.spec.block.head_width, stem.tokens.device)
        x = torch.cat(self.trunk(x, fisheye, (34, 35), rope)[0], dim=-1)

        wanted = stem.for_dense(x)
        dense = unpatchify(self.point_head(self.point_decoder(wanted, rope)), stem.grid, PATCH)
        rays, depth = rays_and_range(F.pad(dense[..., :2], (0, 1), value=1) * dense[..., 2:].exp())
        logit = unpatchify(self.conf_head(self.conf_decoder(wanted, rope)), stem.grid, PATCH)[..., 0]
        rows, translation = self.camera_head(self.camera_decoder(x, rope))
        rotation = nearest_rotation(F.normalize(rows.unflatten(-1, (3, 3)), dim=-1))
        return Output(poses_from(rotation, translation), rays, depth, 1 + logit.exp(), logit - MIN_LOGIT)
