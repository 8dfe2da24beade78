"""MapAnything's geometry inputs: known rays, depth and poses, encoded as additions to the patch tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.geometry.transforms import invert, to_quaternion
from fisheye3r_ros.models.backbone import Hints
from fisheye3r_ros.models.dpt import conv3x3
from fisheye3r_ros.models.encoder import PATCH
from fisheye3r_ros.models.precision import OutputLinear
from fisheye3r_ros.models.transfer import upload

HINT_NAMES = (
    (r"^ray_dirs_encoder", "hints.rays"),
    (r"^depth(_scale|)_encoder", r"hints.depth\1"),
    (r"^cam_rot_encoder", "hints.rotation"),
    (r"^cam_trans(_scale|)_encoder", r"hints.translation\1"),
    (r"^(hints\.\w+)\.norm_layer", r"\1.norm"),
    (r"^(hints\.\w+)\.encoder\.2", r"\1.out"),
    *(
        (rf"^(hints\.\w+)\.encoder\.{nested}\.(weight|bias)", rf"\1.layers.{2 * layer}.\2")
        for layer, nested in enumerate((r"0\.0\.0\.0", r"0\.0\.1", r"0\.1", "1"))
    ),
    (r"^(hints\.\w+)\.encoder", r"\1.blocks"),
)
_TINY = 1e-8


class _ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv3x3(inputs, outputs), conv3x3(outputs, outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(self.conv2(F.gelu(self.conv1(x))) + self.shortcut(x))


class _MapEncoder(nn.Module):
    def __init__(self, channels: int, width: int, narrow: int) -> None:
        super().__init__()
        first, second, third = 588 // narrow, 768 // narrow, 1024 // narrow
        self.conv_in = conv3x3(channels * PATCH**2, first)
        self.blocks = nn.Sequential(_ConvBlock(first, second), _ConvBlock(second, third))
        self.out = nn.Linear(third, width)
        self.norm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, maps: Tensor) -> Tensor:
        """From (views, H, W, channels) to (views, patches, width)."""
        x = self.blocks(self.conv_in(F.pixel_unshuffle(maps.permute(0, 3, 1, 2), PATCH)))
        return self.norm(self.out(x.flatten(2).transpose(1, 2)))


class _VectorEncoder(nn.Module):
    def __init__(self, channels: int, width: int, narrow: int) -> None:
        super().__init__()
        sizes = [channels, 128 // narrow, 256 // narrow, 512 // narrow, width]
        layers = [part for linear in map(OutputLinear, sizes, sizes[1:]) for part in (linear, nn.GELU())]
        self.layers = nn.Sequential(*layers[:-1])
        self.norm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, vectors: Tensor) -> Tensor:
        """From (views, channels) to (views, 1, width)."""
        return self.norm(self.layers(vectors))[:, None]


class HintEncoder(nn.Module):
    def __init__(self, width: int, narrow: int) -> None:
        super().__init__()
        self.rays = _MapEncoder(3, width, narrow)
        self.depth = _MapEncoder(1, width, narrow)
        self.depth_scale = _VectorEncoder(1, width, narrow)
        self.rotation = _VectorEncoder(4, width, narrow)
        self.translation = _VectorEncoder(3, width, narrow)
        self.translation_scale = _VectorEncoder(1, width, narrow)

    def forward(self, patches: Tensor, hints: Hints) -> Tensor:
        """Add to one scene's (views, patches, width). An encoder runs once for each array that views have for it."""
        views = list(patches)
        for name, inputs in _normalised(hints):
            if distinct := {id(array): array for array in inputs.values()}:
                values = torch.stack([upload(np.asarray(x, np.float32), patches.device) for x in distinct.values()])
                encoded = dict(zip(distinct, self.get_submodule(name)(values).to(patches.dtype), strict=True))
                for view, array in inputs.items():
                    views[view] = views[view] + encoded[id(array)]
        return torch.stack(views)


def _normalised(hints: Hints) -> Iterator[tuple[str, dict[int, np.ndarray]]]:
    """Each encoder's name, and its input for the views that have one."""
    yield "rays", _known(hints.rays)

    depths = {view: depth for view, depth in _known(hints.depth).items() if depth.any()}
    means = {view: _mean_nonzero(depth) for view, depth in depths.items()}
    yield "depth", {view: np.log1p(depth / means[view])[..., None] for view, depth in depths.items()}
    yield "depth_scale", {view: np.log([mean + _TINY]) for view, mean in means.items() if hints.metric[view]}

    poses = _known(hints.poses)
    if 0 in poses and len(poses) > 1:  # the network knows poses only as relative to the first view
        world_from_camera = np.array(list(poses.values()), float)
        translations = (invert(world_from_camera[0]) @ world_from_camera)[:, :3, 3]
        translations[0] = 0
        mean = _mean_nonzero(np.linalg.norm(translations, axis=-1))
        yield "rotation", dict(zip(poses, _relative_quaternions(world_from_camera), strict=True))
        yield "translation", dict(zip(poses, translations / mean, strict=True))
        yield "translation_scale", {view: np.log([mean + _TINY]) for view in poses if hints.metric[view]}


def _known(values: Sequence[np.ndarray | None]) -> dict[int, np.ndarray]:
    return {view: value for view, value in enumerate(values) if value is not None}


def _mean_nonzero(values: np.ndarray) -> float:
    return max(float(values.sum(dtype=float)) / max(int(np.count_nonzero(values)), 1), _TINY)


def _relative_quaternions(poses: np.ndarray) -> np.ndarray:
    """Each turn from the first pose. The network sees the sign, which is fixed before the product and not after."""
    quaternions = to_quaternion(poses)[1]
    quaternions *= np.where(quaternions[:, 3:] < 0, -1, 1)
    xyz, w = quaternions[:, :3], quaternions[:, 3:]
    return np.hstack([w[0] * xyz - w * xyz[0] - np.cross(xyz[0], xyz), quaternions @ quaternions[0][:, None]])
