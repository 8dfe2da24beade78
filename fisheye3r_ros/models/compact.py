"""The `compact` backbone: frozen DINOv2-small, then a small alternating-attention trunk and heads of our own."""

from __future__ import annotations

import math
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.models.backbone import Backbone, Hints, Output
from fisheye3r_ros.models.block import BlockSpec
from fisheye3r_ros.models.checkpoint import Checkpoint
from fisheye3r_ros.models.encoder import DINOV2_SMALL, PATCH, Encoder, Stem, load_dinov2
from fisheye3r_ros.models.heads import poses_from, unpatchify
from fisheye3r_ros.models.hub import Source, find_checkpoint
from fisheye3r_ros.models.precision import OutputLinear
from fisheye3r_ros.models.readers import Fisheye
from fisheye3r_ros.models.trunk import Trunk

WIDTH = 384
DEPTH = 8
ENCODER_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"  # the trunk fits these weights and no others
STEM_DEPTH = 9
ENCODER_TAPS = (8, 9)  # and the last layer
DESCRIBED_LAYERS = (1, 3, 5)
MAX_PATCHES = 256
VIEW_SLOTS = 18
OCTAVES = 6
STRIDE = 2
GRIDS = [(rows, columns) for rows in range(6, 41) for columns in range(6, 41) if 224 <= rows * columns <= MAX_PATCHES]


def frozen_encoder(device: torch.device, dtype: torch.dtype = torch.float32) -> Encoder:
    return load_dinov2(STEM_DEPTH, str(find_checkpoint(DINOV2_SMALL, ENCODER_REVISION).path), device, dtype)


@cache
def cell_centres(rows: int, columns: int, device: torch.device) -> Tensor:
    """(rows, columns, 2): x and y from the middle of the image, in half diagonals."""
    y, x = (torch.arange(side, device=device) + 0.5 - side / 2 for side in (rows, columns))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1) * 2 / math.hypot(rows, columns)


@cache
def _smoother(grid: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Matrices that fit a low-order polynomial to values on the patches, and that evaluate it on the output cells."""

    def basis(cells: int) -> Tensor:
        x, y = cell_centres(grid[0] * cells, grid[1] * cells, torch.device("cpu")).flatten(0, 1).double().unbind(-1)
        r2 = x * x + y * y
        odd = [axis * r2**power for axis in (x, y) for power in range(4)]
        even = [term * r2**power for term in (x * x, x * y, y * y) for power in range(2)]
        return torch.stack([x**0, *odd, *even, x * y * y, x * x * y], -1)

    # An orthonormal basis keeps the products below exact in float32.
    orthonormal = torch.linalg.qr(basis(1)).Q
    evaluate = basis(PATCH // STRIDE) @ (basis(1).pinverse(1e-9) @ orthonormal)
    return orthonormal.T.float().to(device), evaluate.float().to(device)


def typical_range(log_range: Tensor, weights: Tensor) -> Tensor:
    """(scenes, 1, 1): the weighted geometric mean over each scene's views, which is the unit of translations."""
    return ((log_range * weights).sum((1, 2, 3)) / (weights.sum((1, 2, 3)) + 1e-3)).exp()[:, None, None]


class RayHead(nn.Module):
    """Each patch gives its ray as an angle from the axis times a direction, and a smooth surface is fitted to them."""

    def __init__(self) -> None:
        super().__init__()
        self.out = OutputLinear(WIDTH, 3)

    def forward(self, patches: Tensor, grid: tuple[int, int]) -> Tensor:
        raw = self.out(patches)
        angles = cell_centres(*grid, raw.device).flatten(0, 1) * (0.8 + 0.5 * raw[..., 2:]) + 0.1 * raw[..., :2]
        fit, evaluate = _smoother(grid, raw.device)
        with torch.autocast(raw.device.type, enabled=False):
            angles = (angles.mT @ fit.T @ evaluate.T).mT.unflatten(-2, (grid[0] * PATCH // STRIDE, -1))
        angle = (angles.square().sum(-1, keepdim=True) + 1e-12).sqrt()
        return torch.cat([angles * (angle.sin() / angle), angle.cos()], -1)


class DenseHead(nn.Module):
    """Log range, confidence and validity: a value for each patch, interpolated, plus detail from convolutions."""

    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        self.coarse = OutputLinear(WIDTH, 3)
        self.spread = nn.Linear(WIDTH, channels * (PATCH // STRIDE) ** 2)
        self.hint = nn.Linear(WIDTH, channels)
        self.blend = nn.Sequential(
            nn.Conv2d(channels, 32, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(32, 32, 3, padding=2, dilation=2),
            nn.ReLU(),
            nn.Conv2d(32, 8, 3, padding=1),
        )

    def forward(self, patches: Tensor, grid: tuple[int, int]) -> Tensor:
        x, cells = patches.flatten(0, 1), PATCH // STRIDE
        smooth = torch.cat([self.coarse(x), self.hint(x)], -1).unflatten(1, grid)
        smooth = _enlarge(smooth, cells)
        detail = (unpatchify(self.spread(x), grid, cells) + smooth[..., 3:]).contiguous()
        detail = self.blend(detail.movedim(-1, 1)).movedim(1, -1)
        return (smooth[..., :3] + detail[..., :3]).unflatten(0, patches.shape[:2])


def _enlarge(values: Tensor, factor: int) -> Tensor:
    """Bilinear interpolation of (n, rows, columns, channels) as two matrix products, whose gradients are fast."""
    down, across = (
        F.interpolate(torch.eye(side, device=values.device)[None], scale_factor=factor, mode="linear")[0]
        for side in values.shape[1:3]
    )
    with torch.autocast(values.device.type, enabled=False):
        return torch.einsum("nrxk,ry->nyxk", torch.einsum("nrck,cx->nrxk", values, across), down)


class CameraHead(nn.Module):
    """A pose from a view's camera token and the mean of its patches."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(2 * WIDTH, WIDTH)
        self.out = OutputLinear(WIDTH, 9)

    def forward(self, tokens: Tensor, unit: Tensor) -> Tensor:
        pooled = torch.cat([tokens[:, :, 0], tokens[:, :, 1:].mean(2)], -1)
        down, forward, translation = self.out(F.gelu(self.hidden(pooled))).chunk(3, -1)
        axes = torch.eye(3, device=tokens.device)
        down = F.normalize(down + axes[1], dim=-1)
        right = F.normalize(torch.linalg.cross(down, forward + axes[2]), dim=-1)
        return poses_from(torch.stack([right, down, torch.linalg.cross(right, down)], -1), translation * unit)


class MatchHead(nn.Module):
    """A unit descriptor of each patch, which is close to those of the same place in other views."""

    def __init__(self, channels: int = 64) -> None:
        super().__init__()
        inputs = len(DESCRIBED_LAYERS) * WIDTH
        self.direct = nn.Linear(inputs, channels)
        self.hidden = nn.Sequential(nn.Linear(inputs, WIDTH // 2), nn.GELU(), nn.Linear(WIDTH // 2, channels))

    def forward(self, layers: list[Tensor], grid: tuple[int, int]) -> Tensor:
        x = torch.cat([F.layer_norm(layers[index][:, :, 1:], (WIDTH,)) for index in DESCRIBED_LAYERS], -1)
        return F.normalize((self.direct(x) + self.hidden(x)).float(), dim=-1).unflatten(2, grid)


class Compact(Backbone):
    """Range is roughly in metres. The world is level, with y down: its origin and heading are the first view's."""

    name = "compact"
    output_stride = STRIDE

    def __init__(self, matches: bool = True) -> None:
        super().__init__()
        self.embed = nn.Linear((len(ENCODER_TAPS) + 1) * WIDTH, WIDTH)
        self.place = nn.Linear(4 * OCTAVES, WIDTH)
        self.camera_token = nn.Parameter(torch.zeros(WIDTH))
        self.view_slots = nn.Parameter(torch.zeros(VIEW_SLOTS, 1, WIDTH))
        self.trunk = Trunk(BlockSpec(WIDTH, hidden=1024, layer_scale=False, qk_norm=True), DEPTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.ray_head, self.dense_head, self.camera_head = RayHead(), DenseHead(), CameraHead()
        self.match_head = MatchHead() if matches else None

    @classmethod
    def load(cls, source: Source, device: torch.device, dtype: torch.dtype) -> Compact:
        checkpoint = Checkpoint(source)
        network = checkpoint.build(lambda: cls(matches="match_head.direct.weight" in checkpoint), device, dtype)
        network.encoder = frozen_encoder(device, dtype)
        return network

    @staticmethod
    def input_size(aspect: float) -> tuple[int, int]:
        rows, columns = min(GRIDS, key=lambda grid: (abs(math.log(aspect * grid[0] / grid[1])), -grid[0]))
        return rows * PATCH, columns * PATCH

    def decode(self, stem: Stem, fisheye: Fisheye | None = None, hints: Hints | None = None) -> Output:
        return self.read_out(self.trunk_layers(stem, fisheye), stem.grid)

    def trunk_layers(self, stem: Stem, fisheye: Fisheye | None) -> list[Tensor]:
        """Each trunk layer's output: (scenes, views, camera token + patches, width)."""
        features = torch.cat(self.encoder(stem, fisheye, ENCODER_TAPS), -1)[:, :, 1:]
        # Whole channels of a view are dropped, so that the trunk leans on none that only renderings excite.
        features = features * F.dropout(torch.ones_like(features[:, :, :1]), 0.1, self.training)
        device, views = features.device, features.shape[1]
        phases = (cell_centres(*stem.grid, device)[..., None] * torch.arange(OCTAVES, device=device).exp2()).flatten(2)
        x = self.embed(features) + self.place(torch.cat([phases.sin(), phases.cos()], -1)).flatten(0, 1)
        x = torch.cat([self.camera_token.expand(*x.shape[:2], 1, -1), x], 2)
        # Slot 0 is the first view's alone; longer sequences than those of training go round the others again.
        slots = torch.cat([self.view_slots[:1], self.view_slots[1:].repeat(views // (VIEW_SLOTS - 1) + 1, 1, 1)])
        return self.trunk(x + slots[:views], fisheye, range(DEPTH))[0]

    def read_out(self, layers: list[Tensor], grid: tuple[int, int]) -> Output:
        tokens = self.norm(layers[-1])
        log_range, certainty, valid_logit = self.dense_head(tokens[:, :, 1:], grid).unbind(-1)
        log_range = (log_range + 1.5).clamp(-5, 7)
        poses = self.camera_head(tokens, typical_range(log_range, valid_logit.sigmoid()).detach())
        rays = self.ray_head(tokens[:, :, 1:], grid)
        descriptors = self.match_head(layers, grid) if self.match_head else None
        return Output(poses, rays, log_range.exp(), 1 + certainty.clamp(max=8).exp(), valid_logit, descriptors)
