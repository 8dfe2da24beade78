"""The small model: the same classes as the published one, narrow enough to be trained from nothing on a CPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fisheye3r_ros.genception.autoencoder import Autoencoder
from fisheye3r_ros.genception.card import Card
from fisheye3r_ros.genception.clips import Clip
from fisheye3r_ros.genception.figures import PARTS
from fisheye3r_ros.genception.network import Network
from fisheye3r_ros.genception.pipeline import Pipeline
from fisheye3r_ros.genception.prompts import Prompts
from fisheye3r_ros.genception.tasks import TASKS
from fisheye3r_ros.genception.training import optimise, optimisers
from fisheye3r_ros.models.precision import autocast
from fisheye3r_ros.training.distillation.optimisation import Budget

CHANNELS = 24
SMALL = Card(
    transformer={
        "num_layers": 5,
        "num_attention_heads": 4,
        "attention_head_dim": 32,
        "ffn_dim": 384,
        "in_channels": CHANNELS,
        "out_channels": CHANNELS,
        "text_dim": 512,
        "freq_dim": 32,
    },
    vae={
        "base_dim": 32,
        "z_dim": CHANNELS,
        "dim_mult": [1, 1, 1],
        "num_res_blocks": 0,
        "temperal_downsample": [True, True],
        "scale_factor_spatial": 4,
    },
    height=32,
    width=48,
    frames=5,
    authors_vae=False,
    head_mlp=True,
    rope_theta=30,
    absolute_positions=True,
    surface_parts=len(PARTS),
    text_encoder="google-t5/t5-small",
    text_in_subfolders=False,
    prompt_length=16,
    adam_rate=3e-3,
    muon_rate=0.015,
)
CLIPS = 800  # that the VAE learns from, at most
LATENT_NOISE = 0.1  # with the penalty below it stands for the KL term, and keeps latent distances like those of pixels
LATENT_PENALTY = 0.003


@dataclass(frozen=True)
class _Crops:
    videos: Sequence[np.ndarray]  # uint8
    device: torch.device

    def __getitem__(self, index: int) -> Tensor:
        """Mostly quarters, which give more variety for the time, and now and then whole frames."""
        rng, cut = np.random.default_rng(index), 2 if index % 4 else 1
        height, width = SMALL.height // cut, SMALL.width // cut
        picks = rng.integers(
            (len(self.videos), SMALL.height - height + 1, SMALL.width - width + 1), size=(2 * cut**2, 3)
        )
        crops = [self.videos[i][:, top : top + height, left : left + width] for i, top, left in picks]
        return torch.from_numpy(np.array(crops)).to(self.device) / 255


class _RoundTrip(nn.Module):
    def __init__(self, autoencoder: Autoencoder, dtype: torch.dtype) -> None:
        super().__init__()
        self.autoencoder, self._dtype = autoencoder, dtype

    def forward(self, videos: Tensor) -> Tensor:
        with autocast(videos.device, self._dtype):
            latents = self.autoencoder.encode(videos).float()
            decoded = self.autoencoder.decode(latents + LATENT_NOISE * torch.randn_like(latents)).float()
        return nn.functional.smooth_l1_loss(decoded, videos, beta=0.05) + LATENT_PENALTY * latents.square().mean()


def new_model(
    files: Sequence[Path], budget: Budget, checkpoint: Path, device: torch.device, dtype: torch.dtype
) -> Pipeline:
    """With a VAE that has learnt these clips' images and answers, and a transformer that has learnt nothing."""
    torch.manual_seed(0)
    pipeline = Pipeline(Network(SMALL).to(device), Autoencoder(SMALL).to(device), Prompts(SMALL, {}), dtype)
    vae, videos = pipeline.autoencoder.wan, _videos(pipeline, files[:CLIPS])
    with torch.no_grad():
        pipeline.network.wan.condition_embedder.text_embedder.linear_1.weight *= 8  # T5's embeddings are small
        for name, weight in vae.named_parameters():
            if name.endswith(("conv2.weight", "proj.weight")):  # each residual block starts as the identity
                weight.zero_()
    kernels = [x for name, x in vae.named_parameters() if name.endswith("weight") and "decoder.conv_out" not in name]
    student = _RoundTrip(pipeline.autoencoder, dtype)
    optimise(student, optimisers(student, kernels, 2e-3, 0.01), _Crops(videos, device), budget, checkpoint)

    latents = pipeline.encode(np.array(videos[:200]) / np.float32(255)).transpose(0, 1).flatten(1)
    # One deviation for all channels: to whiten them would make the loss care most for the finest detail.
    statistics = {
        "latents_mean": latents.mean(1).tolist(),
        "latents_std": [latents.var(1).mean().item() ** 0.5] * CHANNELS,
    }
    card = replace(SMALL, vae=SMALL.vae | statistics, normalize_latents=True)
    vae.register_to_config(**statistics)
    pipeline.network.card = pipeline.autoencoder.card = card
    return pipeline


def _videos(pipeline: Pipeline, files: Sequence[Path]) -> list[np.ndarray]:
    """Each clip, and its answers about as often as the transformer will be asked for them."""
    rng, videos = np.random.default_rng(0), []
    for clip in map(Clip.read, files):
        videos.append(clip.rgb / np.float32(255))
        for task in TASKS.values():
            if task.videos and task.suits(clip) and rng.random() < 3 * task.share:
                videos += task.videos(clip, SMALL).values()
    shown = (video[np.arange(SMALL.frames).clip(max=len(video) - 1)] for video in videos)
    return [np.rint(255 * pipeline.fitted(video)).astype(np.uint8) for video in shown]
