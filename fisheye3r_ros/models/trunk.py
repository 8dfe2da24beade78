"""Alternating attention: layers within each view and layers across all the views of a scene, in turn."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import Tensor, nn

from fisheye3r_ros.models.block import Block, BlockSpec
from fisheye3r_ros.models.readers import Fisheye, frame_readers, global_readers
from fisheye3r_ros.models.rope import Rope


class Trunk(nn.ModuleList):
    def __init__(self, spec: BlockSpec, depth: int, *, global_first: bool = False) -> None:
        super().__init__(Block(spec) for _ in range(depth))
        self.global_first = global_first

    def forward(
        self,
        x: Tensor,
        fisheye: Fisheye | None,
        taps: Collection[int],
        rope: Rope | None = None,
        shared: Tensor | None = None,
    ) -> tuple[list[Tensor], Tensor | None]:
        """Run x, of shape (scenes, views, tokens, width), and keep the outputs of the layers `taps`, shaped alike.

        `shared` tokens, (scenes, n, width), belong to no view and join only the global layers. They come back too.
        """
        _, views, count, _ = shape = x.shape
        within = frame_readers(fisheye)
        across = global_readers(fisheye, count, 0 if shared is None else shared.shape[1])
        x = x.float()  # the residual stream stays in float32 at every precision
        kept = []
        for index, block in enumerate(self):
            if (index % 2 == 0) != self.global_first:
                x = block(x.flatten(0, 1), within, rope)
            elif shared is None:
                x = block(x.flatten(1, 2), across, rope)
            else:
                joined = block(torch.cat([x.flatten(1, 2), shared], dim=1), across, rope)
                x, shared = joined[:, : views * count], joined[:, views * count :]
            x = x.reshape(shape)
            if index in taps:
                kept.append(x)
        return kept, shared
