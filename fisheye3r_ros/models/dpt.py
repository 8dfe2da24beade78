"""The dense head of MapAnything and VGGT, after Ranftl et al., "Vision Transformers for Dense Prediction", 2021."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.models.encoder import PATCH
from fisheye3r_ros.models.precision import OutputLinear

# From the published names of the fusion stages, which both backbones share, to ours.
FUSION_NAMES = (
    *((rf"scratch\.layer{level + 1}_rn", f"reduce.{level}") for level in range(4)),
    *((rf"scratch\.refinenet{level + 1}\.resConfUnit1", f"lateral.{level}") for level in range(3)),
    *((rf"scratch\.refinenet{level + 1}\.resConfUnit2", f"refine.{level}") for level in range(4)),
    *((rf"scratch\.refinenet{level + 1}\.out_conv", f"mix.{level}") for level in range(4)),
)

# Feature maps at the image's size are the largest tensors of a pass, so views go through a few at a time.
_VIEWS_AT_ONCE = 2


def conv3x3(inputs: int, outputs: int, *, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=bias)


def _resize(x: Tensor, size: Sequence[int]) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):  # which would double the size of the largest maps
        return F.interpolate(x, size=tuple(size), mode="bilinear", align_corners=True)


@lru_cache(maxsize=32)
def _position_code(shape: tuple[int, int, int], aspect: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """VGGT's code for a (channels, rows, columns) map, as one term for the columns and one for the rows."""
    channels, rows, columns = shape
    frequencies = 100.0 ** -(torch.arange(channels // 4, device=device) / (channels // 4))

    def waves(count: int, extent: float) -> Tensor:
        centres = (2 * torch.arange(count, device=device) + 1 - count) / count * extent / math.hypot(aspect, 1)
        angles = frequencies[:, None] * centres
        return 0.1 * torch.cat([angles.sin(), angles.cos()])

    across = F.pad(waves(columns, aspect), (0, 0, 0, channels // 2))
    down = F.pad(waves(rows, 1.0), (0, 0, channels // 2, 0))
    return across[:, None, :], down[:, :, None]


class ResidualUnit(nn.Module):
    def __init__(self, width: int, rectify_skip: bool) -> None:
        super().__init__()
        self.rectify_skip = rectify_skip
        self.conv1, self.conv2 = conv3x3(width, width), conv3x3(width, width)

    def forward(self, x: Tensor) -> Tensor:
        rectified = F.relu(x)
        return self.conv2(self.conv1(rectified).relu_()) + (rectified if self.rectify_skip else x)


class Dpt(nn.Module):
    """Four taps, resampled to 4, 2, 1 and 1/2 times the patch grid and fused from coarse to fine.

    VGGT's form norms the taps, adds a position code, rectifies its skip connections and never crops.
    """

    def __init__(
        self, inputs: Sequence[int], levels: Sequence[int], width: int, hidden: int, outputs: int, *, vggt: bool
    ) -> None:
        super().__init__()
        self.vggt = vggt
        self.norm = nn.LayerNorm(inputs[0], eps=1e-5) if vggt else nn.Identity()
        self.project = nn.ModuleList(map(nn.Linear, inputs, levels))
        self.resample = nn.ModuleList(
            [
                nn.ConvTranspose2d(levels[0], levels[0], 4, stride=4),
                nn.ConvTranspose2d(levels[1], levels[1], 2, stride=2),
                nn.Identity(),
                conv3x3(levels[3], levels[3], stride=2),
            ]
        )
        self.reduce = nn.ModuleList(conv3x3(level, width, bias=False) for level in levels)
        self.lateral = nn.ModuleList(ResidualUnit(width, vggt) for _ in range(3))
        self.refine = nn.ModuleList(ResidualUnit(width, vggt) for _ in range(4))
        self.mix = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(4))
        self.conv1, self.conv2 = conv3x3(width, width // 2), conv3x3(width // 2, hidden)
        self.out = OutputLinear(hidden, outputs)

    def forward(self, taps: Sequence[Tensor], grid: tuple[int, int]) -> Tensor:
        """From four (views, patches, width) tensors to (views, H, W, outputs)."""
        groups = zip(*(tap.split(_VIEWS_AT_ONCE) for tap in taps), strict=True)
        return torch.cat([self._run(group, grid) for group in groups])

    def _run(self, taps: Sequence[Tensor], grid: tuple[int, int]) -> Tensor:
        levels = []
        for tap, project, resample, reduce in zip(taps, self.project, self.resample, self.reduce, strict=True):
            x = project(self.norm(tap)).unflatten(1, grid).permute(0, 3, 1, 2)
            levels.append(reduce(resample(self._locate(x, grid))))

        x = levels[3]
        for level in reversed(range(4)):
            if level < 3:
                x = x + self.lateral[level](levels[level])
            x = self.mix[level](self.refine[level](x))  # a 1x1 convolution commutes with the resize, so it goes first
            doubled = (2 * x.shape[2], 2 * x.shape[3])
            rows, columns = levels[level - 1].shape[2:] if level else doubled
            x = _resize(x, (rows, columns) if self.vggt else doubled)[..., :rows, :columns]

        x = self._locate(_resize(self.conv1(x), (PATCH * grid[0], PATCH * grid[1])), grid)
        return self.out(self.conv2(x).relu_().permute(0, 2, 3, 1))

    def _locate(self, x: Tensor, grid: tuple[int, int]) -> Tensor:
        if not self.vggt:
            return x
        across, down = _position_code(tuple(x.shape[1:]), grid[1] / grid[0], x.device)
        return x + across.to(x.dtype) + down.to(x.dtype)
