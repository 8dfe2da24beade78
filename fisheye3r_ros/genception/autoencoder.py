"""Wan's causal VAE between videos in [0, 1] and latents, and a light decoder that may be distilled from it."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from diffusers import AutoencoderKLWan
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.genception.card import FRAMES_PER_LATENT, Card


class Autoencoder(nn.Module):
    """Videos are (batch, frames, height, width, 3), and latents (batch, channels, latent frames, rows, columns)."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card, self.wan = card, AutoencoderKLWan(**card.vae)
        self.stride = 2 ** len(self.wan.config.temperal_downsample)
        if card.authors_vae:
            follow_the_authors(self.wan)

    def encode(self, videos: Tensor) -> Tensor:
        latents = self.wan.encode(2 * videos.movedim(-1, 1) - 1).latent_dist.mode()
        mean, deviation = self._statistics(latents)
        return (latents - mean) / deviation

    def decode(self, latents: Tensor) -> Tensor:
        mean, deviation = self._statistics(latents)
        return (self.wan.decode(latents * deviation + mean).sample.movedim(1, -1) + 1) / 2

    def _statistics(self, latents: Tensor) -> Tensor:
        config = self.wan.config
        values = [config.latents_mean, config.latents_std] if self.card.normalize_latents else [[0], [1]]
        return torch.tensor(values, device=latents.device)[..., None, None, None]


def follow_the_authors(vae: AutoencoderKLWan) -> None:
    """Their JAX VAE departs from Wan's in two ways. Their results were made with it, so their weights get the same.

    In its attention each pixel reads only itself. And its last temporal upsampling leaves the middle two of each four
    frames exchanged, through all later layers, until the end.
    """
    for half in (vae.encoder, vae.decoder):
        for block in half.mid_block.attentions:
            block.forward = partial(_attend_to_self, block)
    samplers = [sampler for block in vae.decoder.up_blocks for sampler in block.upsamplers or ()]
    last = [sampler for sampler in samplers if sampler.mode == "upsample3d"][-1]
    for module in (last, vae.decoder):
        module.register_forward_hook(_exchange_middle_frames)


def _attend_to_self(block: Any, x: Tensor) -> Tensor:
    frames = x.transpose(1, 2).flatten(0, 1)
    values = block.to_qkv(block.norm(frames)).chunk(3, 1)[2]
    return x + block.proj(values).unflatten(0, (len(x), -1)).transpose(1, 2)


def _exchange_middle_frames(_module: nn.Module, _inputs: object, frames: Tensor) -> Tensor:
    return frames[:, :, [0, 2, 1, 3]] if frames.shape[2] == FRAMES_PER_LATENT else frames


class LightDecoder(nn.Module):
    """2D convolutions at the latent's resolution, over a latent frame and the one before, and then a pixel shuffle."""

    def __init__(self, channels: int, stride: int, width: int = 96) -> None:
        super().__init__()
        self.stride = stride
        self.first = nn.Conv2d(2 * channels + 1, width, 3, padding=1)
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.last = nn.Conv2d(width, FRAMES_PER_LATENT * 3 * stride**2, 1)

    def forward(self, latents: Tensor) -> Tensor:
        before = F.pad(torch.cat([latents, torch.ones_like(latents[:, :1])], 1), (0, 0, 0, 0, 1, -1))
        x = self.first(torch.cat([latents, before], 1).transpose(1, 2).flatten(0, 1))
        for block in self.blocks:
            x = x + block(F.gelu(x))
        frames = F.pixel_shuffle(self.last(x), self.stride)
        videos = frames.reshape(len(latents), -1, 3, *frames.shape[2:])[:, FRAMES_PER_LATENT - 1 :]
        return videos.movedim(2, -1) + 0.5
