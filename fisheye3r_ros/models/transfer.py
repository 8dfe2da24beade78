"""Arrays to and from a device. A GPU's go through pinned memory, so that the host waits once, for the results."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fisheye3r_ros.models.preprocess import Placement, interpolation


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def download(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    if tensors[0].is_cuda:
        torch.cuda.current_stream(tensors[0].device).synchronize()
    return [copy.numpy() for copy in copies]


def place_on(device: torch.device, image: np.ndarray, placement: Placement, padding: int) -> Tensor:
    """`Placement.place` on the device, to within one grey level, as (3, H, W)."""
    channels, size = upload(image, device).permute(2, 0, 1).float(), (placement.height, placement.width)
    if image.shape[:2] != size:
        method = interpolation(image, *size)
        down, across = (_resampling(*sides, method, device) for sides in zip(image.shape[:2], size, strict=True))
        with torch.autocast(device.type, enabled=False):
            channels = (down @ channels @ across.T).round().clamp(0, 255)
    top, left = placement.margins
    return F.pad(channels, (left, left, top, top), value=padding)


@lru_cache(maxsize=32)
def _resampling(before: int, after: int, method: int, device: torch.device) -> Tensor:
    """The (after, before) matrix of OpenCV's own weights, so that a GPU sees the pictures that a CPU sees."""
    return upload(cv2.resize(np.eye(before, dtype=np.float32), (before, after), interpolation=method), device)
