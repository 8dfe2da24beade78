"""Soft matches between the patches of views, from their descriptors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fisheye3r_ros.models.backbone import Output

SHARPNESS = 25
NOWHERE = 0.7  # the cosine at which a patch is as likely a match as none at all
LEAST_CONFIDENCE = 0.4
PER_PAIR = 32  # matches kept from one view to another


class Matches(NamedTuple):
    views: np.ndarray  # (N, 2): the one that a patch is of, and the one that it was found in
    points: np.ndarray  # (N, 3) in the first one's frame
    rays: np.ndarray  # (N, 3) in the second one's
    confidence: np.ndarray  # (N,) from 0 to 1
    overlap: np.ndarray  # (views, views): the share of two views' patches that the other shows


def at_patches(grid: Tensor, shape: Sequence[int]) -> Tensor:
    """From (scenes, views, h, w, ...) to the values in the middle of each patch, (scenes, views, patches, ...)."""
    cells = grid.shape[2] // shape[0]
    return grid[:, :, cells // 2 :: cells, cells // 2 :: cells].flatten(2, 3)


def match_logits(sought: Tensor, among: Tensor) -> Tensor:
    """Of unit descriptors. The logit 0 stands for no match at all."""
    return (SHARPNESS * sought) @ among.mT - SHARPNESS * NOWHERE


def soft_matches(output: Output) -> Matches:
    """Of the first scene. A match is the mean ray of the likeliest patch and its neighbours, by their probabilities."""
    assert output.descriptors is not None
    _, views, *shape, _ = output.descriptors.shape
    descriptors = output.descriptors[0].flatten(1, 2)
    rays, depth, valid = (at_patches(x, shape)[0] for x in (output.rays, output.depth, output.valid_logit > 0))
    around, each = _neighbours(shape[0], shape[1], rays.device), torch.arange(views, device=rays.device)[:, None, None]
    directions, confidences = [], []
    with torch.autocast(rays.device.type, enabled=False):
        for own in descriptors:
            logits = match_logits(own, descriptors)  # (views, patches here, patches there)
            near = around[logits.argmax(-1)]
            total = F.softplus(logits.logsumexp(-1, keepdim=True))
            shares = (logits.gather(-1, near.clamp_min(0)) - total).exp() * (valid[each, near] & (near >= 0))
            directions.append(F.normalize((shares[..., None] * rays[each, near]).sum(-2), dim=-1))
            confidences.append(shares.sum(-1))
    results = torch.stack(directions), torch.stack(confidences), rays * depth[..., None], valid
    there, confidence, points, usable = (x.cpu().numpy() for x in results)
    confidence = confidence * usable[:, None] * ~np.eye(views, dtype=bool)[..., None]
    found, sizes = confidence.sum(-1), usable.sum(-1)
    sure = confidence > LEAST_CONFIDENCE
    kept = sure & (sure.cumsum(-1) * PER_PAIR % sure.sum(-1, keepdims=True).clip(1) < PER_PAIR)  # evenly spaced
    host, target, patch = np.nonzero(kept)
    overlap = (found + found.T) / (sizes + sizes[:, None] + 1)
    return Matches(np.c_[host, target], points[host, patch], there[kept], confidence[kept], overlap)


def _neighbours(rows: int, columns: int, device: torch.device) -> Tensor:
    """(patches, 9): each patch and those around it, with -1 outside the image."""
    numbers = F.pad(torch.arange(rows * columns, device=device).view(rows, columns), (1, 1, 1, 1), value=-1)
    return numbers.unfold(0, 3, 1).unfold(1, 3, 1).reshape(-1, 9)
