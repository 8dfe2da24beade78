"""Large backbones and tokens with random values. They time like real ones, and need no download."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.models.backbone import Backbone
from fisheye3r_ros.models.loading import load_backbone
from fisheye3r_ros.models.mapanything import MapAnything
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.pi3 import Pi3
from fisheye3r_ros.models.precision import choose_device, choose_precision, store_as
from fisheye3r_ros.models.tokens import Tokens
from fisheye3r_ros.models.vggt import Vggt

NETWORKS: dict[str, Callable[[int], Backbone]] = {
    "mapanything": MapAnything,
    "mapanything_v1": partial(MapAnything, v1=True),
    "vggt": Vggt,
    "pi3": Pi3,
}


@torch.no_grad()
def stand_in(
    configuration: str,
    narrow: int = 1,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
    seed: int = 0,
) -> Backbone:
    torch.manual_seed(seed)
    with torch.device(device):
        network = NETWORKS[configuration](narrow).requires_grad_(False).eval()
    for name, parameter in network.named_parameters():
        if "token" in name.rpartition(".")[2] or "pos_" in name:
            parameter.normal_(std=0.5)
    if isinstance(network, Vggt):
        network.get_parameter("camera_head.pose_branch.2.bias")[6:] += 0.3  # fields of view above zero
    if isinstance(network, MapAnything):
        network.dense_head.out.bias[[2, 5]] += 2  # rays that look forward, and pixels that have points
    return store_as(network, dtype)


def model_to_time(config: ModelConfig, tokens: bool = True) -> Model:
    device = choose_device(config.device)
    if config.weights or config.backbone not in NETWORKS:
        model = load_backbone(config)
    else:
        model = Model(stand_in(config.backbone, 1, device, choose_precision(config.precision, device)))
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)  # a stand-in is made in float32, and a checkpoint is not
    if not tokens:
        model.use_tokens(None, None)
    elif not model.token_set:
        random = Tokens.initial(model.network)
        model.use_tokens(replace(random, tensors={name: x.detach() for name, x in random.tensors.items()}), "random")
    return model
