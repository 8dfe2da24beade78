"""Soft matches between the patches of views, from their descriptors."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

SHARPNESS = 25
NOWHERE = 0.7  # the cosine at which a patch is as likely a match as none at all


def at_patches(grid: Tensor, shape: Sequence[int]) -> Tensor:
    """From (scenes, views, h, w, ...) to the values in the middle of each patch, (scenes, views, patches, ...)."""
    cells = grid.shape[2] // shape[0]
    return grid[:, :, cells // 2 :: cells, cells // 2 :: cells].flatten(2, 3)


def match_logits(sought: Tensor, among: Tensor) -> Tensor:
    """Of unit descriptors. The logit 0 stands for no match at all."""
    return (SHARPNESS * sought) @ among.mT - SHARPNESS * NOWHERE
