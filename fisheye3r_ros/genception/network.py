"""Wan's transformer, run once on a clean latent, with a token for each frame and each sparse task."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from fisheye3r_ros.genception.card import FRAMES_PER_LATENT, Card

FEW_KEYS = 128  # up to which the backward pass of a CPU's fused attention is several times slower than plain products


class Output(NamedTuple):
    latents: Tensor  # (batch, channels, latent frames, rows, columns)
    sparse: dict[str, Tensor]  # (batch, frames, joints, dimensions) of each head


class Places(NamedTuple):
    """Where the tokens are, which diffusers' blocks pass on to `attend` in the place of their rotary embedding."""

    cos: Tensor  # (tokens, head size / 2)
    sin: Tensor
    groups: tuple[int, ...]  # the tokens of the video, and of each head whose tokens it must not read


class SparseHead(nn.Module):
    """One vector, which becomes a token for each frame by its place in time, and what reads those tokens out."""

    def __init__(self, width: int, joints: int, dimensions: int, middle: tuple[float, float], mlp: bool) -> None:
        super().__init__()
        self.shape = joints, dimensions
        self.token = nn.Parameter(torch.randn(width) / width**0.5)
        self.position = nn.Parameter(torch.tensor(middle))  # row and column
        self.scale_shift_table = nn.Parameter(torch.zeros(2, width))
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU()) if mlp else nn.Identity()
        self.proj_out = nn.Linear(width, joints * dimensions)

    def positions(self, frames: int) -> Tensor:
        """(frames, 3). The four frames of a latent frame lie evenly around its index."""
        steps = torch.arange(frames, device=self.position.device)
        times = ((steps + (FRAMES_PER_LATENT - 1) / 2) / FRAMES_PER_LATENT).where(steps > 0, 0)
        return torch.cat([times[:, None], self.position.expand(frames, 2)], 1)

    def forward(self, tokens: Tensor) -> Tensor:
        shift, scale = self.scale_shift_table
        with torch.autocast(tokens.device.type, enabled=False):
            normed = F.layer_norm(tokens, tokens.shape[-1:], eps=1e-6) * (1 + scale) + shift
            return self.proj_out(self.mlp(normed)).unflatten(-1, self.shape)


class Network(nn.Module):
    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card, self.recompute = card, False  # keep only each block's input, and work the rest out again
        self.wan = WanTransformer3DModel(**card.transformer)
        del self.wan.rope  # its table has whole positions only
        for block in self.wan.blocks:
            block.attn1.set_processor(attend)
            block.attn2.set_processor(attend)
        width = self.wan.proj_out.in_features
        stride = 2 ** len(card.vae.get("temperal_downsample", range(3))) * self.wan.config.patch_size[1]
        rows, columns = card.height // stride, card.width // stride
        self.heads = nn.ModuleDict(
            {
                name: SparseHead(width, joints, dimensions, (rows / 2, columns / 2), card.head_mlp)
                for name, (joints, dimensions) in card.heads.items()
            }
        )
        # The first latent frame stands for one frame, and each later one for four.
        self.table = nn.Parameter(0.5 * torch.randn(2, rows, columns, width)) if card.absolute_positions else None

    def forward(self, latents: Tensor, text: Tensor, time: Tensor | None = None, sparse: bool = False) -> Output:
        """`time` is a timestep for each clip, by default the clean one. A video that reads tokens always has them."""
        wan, card, batch = self.wan, self.card, len(latents)
        patches = wan.patch_embedding(latents).float().movedim(1, -1)  # (batch, frames, rows, columns, width)
        grid = patches.shape[1:4]
        if self.table is not None:
            patches = patches + self.table[torch.arange(grid[0], device=latents.device).clamp_max(1)]
        heads: dict[str, Any] = dict(self.heads.items()) if sparse or not card.read_only else {}
        frames = 1 + FRAMES_PER_LATENT * (latents.shape[2] - 1)
        tokens = torch.cat(
            [patches.flatten(1, 3), *(head.token.expand(batch, frames, -1) for head in heads.values())], 1
        )
        groups = (grid.numel(), *[frames] * len(heads))

        positions = torch.cartesian_prod(*(torch.arange(side, device=latents.device).float() for side in grid))
        angles = self._angles(torch.cat([positions, *(head.positions(frames) for head in heads.values())]))
        places = Places(angles.cos(), angles.sin(), groups if card.read_only else (sum(groups),))
        time = latents.new_full((batch,), card.timestep) if time is None else time
        embedded_time, modulation, text, _ = wan.condition_embedder(time, text)
        for block in wan.blocks:
            run = partial(checkpoint, block, use_reentrant=False) if self.recompute else block
            tokens = run(tokens, text, modulation.unflatten(1, (6, -1)), places)

        video, *read = tokens.split(groups, 1)
        shift, scale = (wan.scale_shift_table + embedded_time[:, None]).chunk(2, 1)
        velocity = wan.proj_out(wan.norm_out(video) * (1 + scale) + shift).float()
        velocity = velocity.reshape(batch, *grid, *wan.config.patch_size, -1).permute(0, 7, 1, 4, 2, 5, 3, 6)
        # At t = 0 the pretrained velocity is minus the input, so with this sign training starts from the identity.
        return Output(
            -velocity.reshape(batch, -1, *latents.shape[2:]),
            {name: head(x) for (name, head), x in zip(heads.items(), read, strict=True)},
        )

    def _angles(self, positions: Tensor) -> Tensor:
        """Wan's rotary angles, at (tokens, 3) positions in time, rows and columns that need not be whole."""
        size = self.wan.config.attention_head_dim
        pairs = size // 2 - 2 * (size // 6), size // 6, size // 6
        rates = [self.card.rope_theta ** -(torch.arange(n, device=positions.device) / n) for n in pairs]
        return torch.cat([positions[:, axis, None] * rate for axis, rate in enumerate(rates)], 1)


def attend(layer: Any, x: Tensor, text: Tensor | None, _mask: None, places: Places | None) -> Tensor:
    """Wan's attention. A head's tokens read the video and each other, with no mask, which keeps the fast kernels."""
    source = x if text is None else text
    value = layer.to_v(source)
    query, key = layer.norm_q(layer.to_q(x).float()), layer.norm_k(layer.to_k(source).float())
    query, key, value = (part.unflatten(2, (layer.heads, -1)).transpose(1, 2) for part in (query, key, value))
    if places is None:
        mixed = _mixed(query.type_as(value), key.type_as(value), value)
    else:
        query, key = (_turned(part, places).type_as(value) for part in (query, key))
        video, *heads = zip(*(part.split(places.groups, 2) for part in (query, key, value)), strict=True)
        heads = [(q, torch.cat([video[1], k], 2), torch.cat([video[2], v], 2)) for q, k, v in heads]
        mixed = torch.cat([_mixed(*group) for group in (video, *heads)], 2)
    return layer.to_out[0](mixed.transpose(1, 2).flatten(2))


def _mixed(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if query.is_cuda or not query.requires_grad or key.shape[2] > FEW_KEYS:
        return F.scaled_dot_product_attention(query, key, value)
    return (query.shape[-1] ** -0.5 * (query @ key.mT).float()).softmax(-1).type_as(value) @ value


def _turned(x: Tensor, places: Places) -> Tensor:
    real, imaginary = x.unflatten(-1, (-1, 2)).unbind(-1)
    turned = real * places.cos - imaginary * places.sin, real * places.sin + imaginary * places.cos
    return torch.stack(turned, -1).flatten(-2)
