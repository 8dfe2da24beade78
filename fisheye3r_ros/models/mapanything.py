"""MapAnything (Keetha et al., 2025), in both generations. It predicts rays, and a rough metric scale."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.models.backbone import Backbone, Hints, Output
from fisheye3r_ros.models.block import BlockSpec
from fisheye3r_ros.models.checkpoint import Checkpoint
from fisheye3r_ros.models.dpt import FUSION_NAMES, Dpt
from fisheye3r_ros.models.encoder import DINOV2_NAMES, Encoder, EncoderSpec, Stem, large_encoder
from fisheye3r_ros.models.heads import POSE_HEAD_NAMES, PoseHead, poses_from, rotation_from_quaternion
from fisheye3r_ros.models.hint_encoder import HINT_NAMES, HintEncoder
from fisheye3r_ros.models.hub import Source
from fisheye3r_ros.models.precision import OutputLinear
from fisheye3r_ros.models.readers import Fisheye
from fisheye3r_ros.models.trunk import Trunk

NAMES = (
    *DINOV2_NAMES,
    *HINT_NAMES,
    *POSE_HEAD_NAMES,
    *FUSION_NAMES,
    (r"^encoder\.model", "encoder"),
    (r"^info_sharing\.self_attention_blocks", "trunk"),
    (r"^info_sharing\.norm", "trunk_norm"),
    (r"^info_sharing\.", ""),
    (r"^pose_head\.proj", "pose_proj"),
    (r"^scale_head\.proj", "scale_head.0"),
    (r"^scale_head\.mlp\.0\.0", "scale_head.1"),
    (r"^scale_head\.mlp\.1\.0", "scale_head.3"),
    (r"^scale_head\.output_proj", "scale_head.5"),
    # The dense head is published under several names, and a file may keep any of them.
    (r"^(dense_head\.[01]|dpt_feature_head|dpt_regressor_head)\.", "dense_head."),
    (r"input_process\.(\d)\.0\.0", r"project.\1"),
    (r"input_process\.(\d)\.0\.1", r"resample.\1"),
    (r"input_process\.(\d)\.1", r"reduce.\1"),
    (r"scratch\.layer_rn", "reduce"),
    (r"^dense_head\.conv2\.0", "dense_head.conv2"),
    (r"^dense_head\.conv2\.2", "dense_head.out"),
)
# The sizes that it was trained at, as (height, width).
SIZES = (*((side, 518) for side in (518, 392, 336, 294, 252, 168)), *((518, side) for side in (392, 336, 294, 252)))


class MapAnything(Backbone):
    name = "mapanything"
    takes_hints = True

    def __init__(self, narrow: int = 1, *, v1: bool = False) -> None:
        super().__init__()
        self.v1 = v1
        if v1:
            block, depth = BlockSpec(768, layer_scale=False).narrowed(narrow), 24
            self.encoder = large_encoder(narrow, registers=0)
        else:
            block, depth = BlockSpec(1536, hidden=4096, swiglu=True).narrowed(narrow), 16
            self.encoder = Encoder(EncoderSpec(block, 24, stem_depth=12, final_norm=False))
        encoded, width = self.encoder.spec.block.width, block.width
        self.hints = HintEncoder(encoded, narrow)
        self.fusion_norm_layer = nn.LayerNorm(encoded, eps=1e-6)
        self.scale_token = nn.Parameter(torch.zeros(encoded))
        self.proj_embed = nn.Linear(encoded, width) if v1 else nn.Identity()
        self.view_pos_table = nn.Parameter(torch.zeros(1, width))
        self.trunk = Trunk(block, depth, global_first=True)
        self.trunk_norm = nn.LayerNorm(width, eps=1e-6)
        self.taps = (depth // 2 - 1, 3 * depth // 4 - 1, depth - 1)

        levels = [level // narrow for level in (96, 192, 384, 768)]
        self.dense_head = Dpt([encoded, *[width] * 3], levels, 256 // narrow, 128 // narrow, outputs=6, vggt=False)
        self.pose_proj = nn.Linear(width, 784 // narrow)
        self.pose_head = PoseHead(784 // narrow, rotation_size=4)
        hidden = 196 // narrow
        self.scale_head = nn.Sequential(
            OutputLinear(width, hidden),
            *(OutputLinear(hidden, hidden), nn.ReLU(), OutputLinear(hidden, hidden), nn.ReLU()),
            OutputLinear(hidden, 1),
        )

    @classmethod
    def load(cls, source: Source, device: torch.device, dtype: torch.dtype) -> MapAnything:
        # Two hub ids have held both generations. Only the first has a trunk narrower than its encoder.
        checkpoint = Checkpoint(source, NAMES)
        v1 = checkpoint.width("view_pos_table") < checkpoint.width("scale_token")
        narrow = checkpoint.narrowing("scale_token", 1024 if v1 else 1536)
        return checkpoint.build(lambda: cls(narrow, v1=v1), device, dtype)

    def input_size(self, aspect: float) -> tuple[int, int]:
        return min(SIZES, key=lambda size: abs(size[1] / size[0] - aspect))

    def decode(self, stem: Stem, fisheye: Fisheye | None = None, hints: Hints | None = None) -> Output:
        taps, scale_token = self._run_trunk(*self._fuse(stem, fisheye, hints), fisheye)
        dense = self.dense_head([stem.for_dense(tap).flatten(0, 1) for tap in taps], stem.grid)
        dense = dense.unflatten(0, (len(taps[0]), -1))
        quaternion, translation = self.pose_head(self.pose_proj(taps[-1]))
        scale = self.scale_head(scale_token).exp()  # (scenes, 1, 1)
        return Output(
            poses=poses_from(rotation_from_quaternion(quaternion), translation * scale),
            rays=F.normalize(dense[..., :3], dim=-1),
            depth=dense[..., 3].exp() * scale[..., None],
            confidence=1 + dense[..., 4].exp(),
            valid_logit=dense[..., 5],
        )

    def _fuse(self, stem: Stem, fisheye: Fisheye | None, hints: Hints | None) -> tuple[Tensor, Tensor]:
        """The patch tokens with the hints added, and the class token, which gets none."""
        (encoded,) = self.encoder(stem, fisheye)
        patches = encoded[:, :, 1:]
        if hints is not None:
            patches = self.hints(patches.squeeze(0), hints)[None]
        return self.fusion_norm_layer(patches), encoded[:, :, :1].clone()

    def _run_trunk(self, fused: Tensor, class_token: Tensor, fisheye: Fisheye | None) -> tuple[list[Tensor], Tensor]:
        """The dense head's four taps, and the scale token."""
        x = self.proj_embed(fused if self.v1 else torch.cat([fused, class_token], dim=2)).float()
        x[:, 0] += self.view_pos_table
        scale_token = self.proj_embed(self.scale_token.expand(len(x), 1, -1)).float()
        kept, scale_token = self.trunk(x, fisheye, self.taps, shared=scale_token)
        return [fused, *(self.trunk_norm(tap[:, :, : fused.shape[2]]) for tap in kept)], self.trunk_norm(scale_token)
