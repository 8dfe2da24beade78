"""Which device to run on, and in what precision.

In half precision only the matrices and kernels are stored that way, and autocast runs them. Norms, the residual stream
and the layers that give the final numbers stay in float32.
"""

from __future__ import annotations

from typing import TypeVar

import torch
from torch import Tensor, nn

from fisheye3r_ros.errors import Fisheye3RError

Network = TypeVar("Network", bound=nn.Module)
PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


class OutputLinear(nn.Linear):
    """A linear layer that is always float32: bfloat16 has three digits, too few for a pose or a range."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


def storage_dtype(module: nn.Module, dtype: torch.dtype) -> torch.dtype:
    """How a module's own parameters are held in a model of precision `dtype`."""
    is_matrix = isinstance(module, nn.Linear | nn.Conv2d | nn.ConvTranspose2d) and not isinstance(module, OutputLinear)
    return dtype if is_matrix else torch.float32


def store_as(network: Network, dtype: torch.dtype) -> Network:
    for module in network.modules():
        for parameter in module.parameters(recurse=False):
            parameter.data = parameter.to(storage_dtype(module, dtype))
    return network


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    half = dtype != torch.float32
    return torch.autocast(device.type, dtype if half else None, enabled=half)


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    choices = ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]
    if name not in choices:
        raise Fisheye3RError(f"device '{name}' is not available to torch {torch.__version__}; use {', '.join(choices)}")
    return torch.device(name)


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """`auto` is the fastest precision that the hardware has instructions for. An emulated one is far slower."""
    if name in PRECISIONS:
        return PRECISIONS[name]
    if name != "auto":
        raise Fisheye3RError(f"unknown precision '{name}'; use auto, {', '.join(PRECISIONS)}")
    if device.type == "cpu":
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    generation = torch.cuda.get_device_capability(device)[0]
    return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else torch.float32
