"""Small pieces of the output heads that several backbones share."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.models.precision import OutputLinear

# From the published names of the pose head's layers to ours.
POSE_HEAD_NAMES = (
    *((rf"res_conv\.(\d)\.res_conv{layer + 1}", rf"residuals.\1.{2 * layer}") for layer in range(3)),
    ("more_mlps", "mlp"),
    ("fc_t", "translation"),
    ("fc_rot", "rotation"),
)


def poses_from(rotation: Tensor, translation: Tensor) -> Tensor:
    poses = F.pad(torch.cat([rotation, translation[..., None]], dim=-1), (0, 0, 0, 1))
    poses[..., 3, 3] = 1
    return poses


def rotate(rotation: Tensor, vectors: Tensor) -> Tensor:
    """Not a matrix product, which autocast would round to half precision."""
    return (rotation * vectors[..., None, :]).sum(-1)


def rotation_from_quaternion(xyzw: Tensor) -> Tensor:
    x, y, z, w = F.normalize(xyzw, dim=-1).unbind(-1)
    entries = [
        *(0.5 - y * y - z * z, x * y - z * w, x * z + y * w),
        *(x * y + z * w, 0.5 - x * x - z * z, y * z - x * w),
        *(x * z - y * w, y * z + x * w, 0.5 - x * x - y * y),
    ]
    return 2 * torch.stack(entries, dim=-1).unflatten(-1, (3, 3))


def nearest_rotation(matrix: Tensor) -> Tensor:
    with torch.autocast(matrix.device.type, enabled=False):
        u, _, vt = torch.linalg.svd(matrix.nan_to_num())
        handedness = torch.linalg.det(u @ vt)[..., None, None]
        return torch.cat([u[..., :2], u[..., 2:] * handedness], dim=-1) @ vt


def rays_and_range(points: Tensor) -> tuple[Tensor, Tensor]:
    return F.normalize(points, dim=-1), points.norm(dim=-1)


def unpatchify(values: Tensor, grid: tuple[int, int], cells: int) -> Tensor:
    """From (..., patches, channels x cells x cells) to (..., rows x cells, columns x cells, channels)."""
    return F.pixel_shuffle(values.unflatten(-2, grid).movedim(-1, -3), cells).movedim(-3, -1)


class PoseHead(nn.Module):
    """Residual layers on each patch, the mean over a view's patches, and an MLP."""

    def __init__(self, width: int, rotation_size: int) -> None:
        super().__init__()

        def layers(count: int) -> nn.Sequential:
            return nn.Sequential(*(part for _ in range(count) for part in (nn.Linear(width, width), nn.ReLU())))

        self.residuals = nn.ModuleList([layers(3), layers(3)])
        self.mlp = layers(2)
        self.translation = OutputLinear(width, 3)
        self.rotation = OutputLinear(width, rotation_size)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        x = patches.float()
        for residual in self.residuals:
            x = x + residual(x)
        x = self.mlp(x.mean(-2))
        return self.rotation(x), self.translation(x)
