"""VGGT (Wang et al., 2025). Its depth and intrinsics are a pinhole's, so fisheye views use its point head instead."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.models.backbone import Backbone, Hints, Output, whole_patches
from fisheye3r_ros.models.block import Blocks, BlockSpec
from fisheye3r_ros.models.checkpoint import Checkpoint, Renames
from fisheye3r_ros.models.dpt import FUSION_NAMES, Dpt
from fisheye3r_ros.models.encoder import DINOV2_NAMES, Stem, large_encoder
from fisheye3r_ros.models.heads import poses_from, rays_and_range, rotate, rotation_from_quaternion
from fisheye3r_ros.models.hub import Source
from fisheye3r_ros.models.precision import OutputLinear
from fisheye3r_ros.models.readers import Fisheye, runs_of
from fisheye3r_ros.models.rope import rope_table
from fisheye3r_ros.models.trunk import Trunk

NAMES: Renames = (
    (r"^track_head\..*", ""),
    (r"^aggregator\.patch_embed", "encoder"),
    (r"^aggregator\.frame_blocks\.(\d+)", lambda match: f"trunk.{2 * int(match[1])}"),
    (r"^aggregator\.global_blocks\.(\d+)", lambda match: f"trunk.{2 * int(match[1]) + 1}"),
    (r"^aggregator\.", ""),
    *DINOV2_NAMES,
    *FUSION_NAMES,
    (r"\.projects\.", ".project."),
    (r"\.resize_layers\.", ".resample."),
    (r"scratch\.output_conv1", "conv1"),
    (r"scratch\.output_conv2\.0", "conv2"),
    (r"scratch\.output_conv2\.2", "out"),
    (r"poseLN_modulation\.1", "modulation"),
    (r"pose_branch\.fc1", "pose_branch.0"),
    (r"pose_branch\.fc2", "pose_branch.2"),
)
SIDE = 518
SPECIAL = 5  # a camera token and four registers
TAPS = (4, 11, 17, 23)  # pairs of a frame layer and a global layer
# It has no sky mask. Its loss puts confidence at the floor of 1 wherever it expects to miss by a fifth of the scene.
MIN_CONFIDENCE = 1.01


class CameraHead(nn.Module):
    """Refines each view's translation (3), quaternion (4) and fields of view (2) in four rounds."""

    def __init__(self, block: BlockSpec) -> None:
        super().__init__()
        width = block.width
        self.token_norm = nn.LayerNorm(width, eps=block.eps)
        self.empty_pose_tokens = nn.Parameter(torch.zeros(1, 1, 9))
        self.embed_pose = OutputLinear(9, width)
        self.modulation = nn.Linear(width, 3 * width)
        self.adaptive_norm = nn.LayerNorm(width, eps=1e-6, elementwise_affine=False)
        self.trunk = Blocks(block, 4)
        self.trunk_norm = nn.LayerNorm(width, eps=block.eps)
        self.pose_branch = nn.Sequential(OutputLinear(width, width // 2), nn.GELU(), OutputLinear(width // 2, 9))

    def forward(self, camera_tokens: Tensor) -> list[Tensor]:
        """Every round's estimate, (scenes, views, 9)."""
        tokens = self.token_norm(camera_tokens)
        estimates: list[Tensor] = []
        for _ in range(4):
            last = estimates[-1].detach() if estimates else self.empty_pose_tokens
            shift, scale, gate = self.modulation(F.silu(self.embed_pose(last))).float().chunk(3, dim=-1)
            x = self.trunk(tokens + gate * (self.adaptive_norm(tokens) * (1 + scale) + shift))
            step = self.pose_branch(self.trunk_norm(x))
            estimates.append(last + step if estimates else step)
        return estimates


class Vggt(Backbone):
    name = "vggt"
    padding = 255

    def __init__(self, narrow: int = 1) -> None:
        super().__init__()
        width = 1024 // narrow
        self.encoder = large_encoder(narrow, registers=4)
        self.camera_token = nn.Parameter(torch.zeros(1, 2, 1, width))  # for the first view, and for the others
        self.register_token = nn.Parameter(torch.zeros(1, 2, SPECIAL - 1, width))
        self.trunk = Trunk(BlockSpec(1024, qk_norm=True, eps=1e-5).narrowed(narrow), 48)
        self.camera_head = CameraHead(BlockSpec(2048, head_width=128, eps=1e-5).narrowed(narrow))
        sizes = ([2 * width] * 4, [width // 4, width // 2, width, width], width // 4, 32 // narrow)
        self.depth_head = Dpt(*sizes, outputs=2, vggt=True)
        self.point_head = Dpt(*sizes, outputs=4, vggt=True)

    @classmethod
    def load(cls, source: Source, device: torch.device, dtype: torch.dtype) -> Vggt:
        checkpoint = Checkpoint(source, NAMES)
        return checkpoint.build(lambda: cls(checkpoint.narrowing("camera_token", 1024)), device, dtype)

    def input_size(self, aspect: float) -> tuple[int, int]:
        return min(whole_patches(SIDE / aspect), SIDE), SIDE  # it was trained on no portrait images

    def decode(self, stem: Stem, fisheye: Fisheye | None = None, hints: Hints | None = None) -> Output:
        (encoded,) = self.encoder(stem, fisheye)
        scenes, views = encoded.shape[:2]
        special = torch.cat([self.camera_token, self.register_token], dim=2).expand(scenes, -1, -1, -1)
        special = torch.cat([special[:, :1], special[:, 1:].expand(-1, views - 1, -1, -1)], dim=1)
        rope = rope_table(stem.grid, SPECIAL, self.encoder.spec.block.head_width, stem.tokens.device)
        layers = [2 * pair + member for pair in TAPS for member in (0, 1)]
        kept, _ = self.trunk(torch.cat([special, encoded[:, :, 1:]], dim=2), fisheye, layers, rope)
        taps = [torch.cat(pair, dim=-1) for pair in zip(kept[::2], kept[1::2], strict=True)]
        del kept

        estimate = self.camera_head(taps[-1][:, :, 0])[-1]
        rotation = rotation_from_quaternion(estimate[..., 3:7])  # with the translation, from the world to the camera
        poses = poses_from(rotation.mT, -rotate(rotation.mT, estimate[..., :3]))

        flags = np.zeros((scenes, views), bool) if fisheye is None else np.array(fisheye.tolist(), bool)
        lengths, kinds = zip(*runs_of((flags if stem.dense is None else flags[:, stem.dense]).ravel()), strict=True)
        inputs = (stem.for_dense(x).flatten(0, 1).split(lengths) for x in (estimate, *taps))
        runs = [self._points(stem, kind, *run) for kind, *run in zip(kinds, *inputs, strict=True)]
        points, confidence = (torch.cat(field).unflatten(0, (scenes, -1)) for field in zip(*runs, strict=True))
        return Output(poses, *rays_and_range(points), confidence, confidence - MIN_CONFIDENCE)

    def _points(self, stem: Stem, is_fisheye: int, estimate: Tensor, *taps: Tensor) -> tuple[Tensor, Tensor]:
        """In each camera's frame, with their confidence, from only the head that suits these views."""
        translation, quaternion, field_of_view = estimate.split([3, 4, 2], dim=-1)
        dense = (self.point_head if is_fisheye else self.depth_head)([tap[:, SPECIAL:] for tap in taps], stem.grid)
        if is_fisheye:
            in_world = dense[..., :3].sign() * dense[..., :3].abs().expm1()
            points = rotate(rotation_from_quaternion(quaternion)[:, None, None], in_world) + translation[:, None, None]
        else:
            points = _image_plane(field_of_view, stem.size) * dense[..., :1].exp()
        return points, 1 + dense[..., -1].exp()


def _image_plane(field_of_view: Tensor, size: tuple[int, int]) -> Tensor:
    """(views, H, W, 3) points at z = 1, from vertical and horizontal fields of view. Pixel (W/2, H/2) is the axis."""
    half_height, half_width = (F.relu(field_of_view) / 2).tan()[:, :, None, None].unbind(1)
    down, across = (2 * torch.arange(side, device=field_of_view.device) / side - 1 for side in size)
    x, y = torch.broadcast_tensors(half_width * across, half_height * down[:, None])
    return torch.stack([x, y, torch.ones_like(x)], dim=-1)
