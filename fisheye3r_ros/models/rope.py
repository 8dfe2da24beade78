"""Rotary position embedding over the rows and columns of the patch grid."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

BASE = 100.0


class Rope(NamedTuple):
    # Both are (tokens, 1, 2 axes, 2 members of a pair, frequencies); the sine carries its sign.
    cos: Tensor
    sin: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        """Turn (sequences, views x tokens, heads, channels). Every view has the same positions."""
        pairs = x.unflatten(-1, (2, 2, -1)).unflatten(1, (-1, len(self.cos)))
        return (pairs * self.cos + pairs.flip(-2) * self.sin).reshape(x.shape)


@lru_cache(maxsize=16)
def rope_table(grid: tuple[int, int], special: int, head_width: int, device: torch.device) -> Rope:
    """For views of `special` tokens at position zero, then patches at (row + 1, column + 1)."""
    patches = torch.cartesian_prod(*(torch.arange(side, device=device) + 1.0 for side in grid))
    positions = torch.cat([patches.new_zeros(special, 2), patches])
    count = head_width // 4
    angles = positions[:, None, :, None] * BASE ** -(torch.arange(count, device=device) / count)
    return Rope(torch.stack([angles.cos()] * 2, dim=-2), torch.stack([-angles.sin(), angles.sin()], dim=-2))
