"""The large backbones with random weights, narrow enough for quick tests or at their full size."""

from functools import partial

import numpy as np
import torch
from safetensors.torch import save_file

from fisheye3r_ros.models.mapanything import MapAnything
from fisheye3r_ros.models.pi3 import Pi3
from fisheye3r_ros.models.precision import storage_dtype
from fisheye3r_ros.models.vggt import Vggt

NETWORKS = {"mapanything": MapAnything, "mapanything_v1": partial(MapAnything, v1=True), "vggt": Vggt, "pi3": Pi3}


@torch.no_grad()
def stand_in(configuration, narrow=16, device="cpu", dtype=torch.float32, seed=0):
    torch.manual_seed(seed)
    with torch.device(device):
        network = NETWORKS[configuration](narrow).requires_grad_(False).eval()
    for name, parameter in network.named_parameters():
        if "token" in name.rpartition(".")[2] or "pos_" in name:
            parameter.normal_(std=0.5)
    if configuration == "vggt":
        network.camera_head.pose_branch[2].bias[6:] += 0.3  # fields of view above zero
    if network.name == "mapanything":
        network.dense_head.out.bias[[2, 5]] += 2  # rays that look forward, and pixels that have points
    for module in network.modules():
        for parameter in module.parameters(recurse=False):
            parameter.data = parameter.to(storage_dtype(module, dtype))
    return network


def write_stand_in(configuration, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(stand_in(configuration, **options).state_dict(), path)
    return path


def noise(*shapes):
    random = np.random.default_rng(0)
    return [random.integers(0, 256, (*shape, 3), np.uint8) for shape in shapes]


def assert_identical(a, b):
    for field in ("poses", "rays", "depth", "confidence", "valid"):
        np.testing.assert_array_equal(getattr(a, field), getattr(b, field))
