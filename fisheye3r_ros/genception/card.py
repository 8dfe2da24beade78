"""All that there is to know of a model but its weights. The defaults are those of the published ones."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from fisheye3r_ros.errors import Fisheye3RError

FRAMES_PER_LATENT = 4


@dataclass(frozen=True)
class Card:
    transformer: dict[str, Any]  # the arguments of WanTransformer3DModel
    vae: dict[str, Any]  # and of AutoencoderKLWan
    heads: dict[str, list[int]] = field(default_factory=dict)  # each sparse head's joints and dimensions
    height: int = 480
    width: int = 832
    frames: int = 81  # of a clip in training, and at most
    fewest_frames: int = 5
    timestep: int = 0
    normalize_latents: bool = False
    authors_vae: bool = True  # see `autoencoder.follow_the_authors`
    read_only: bool = True  # the video does not attend to the sparse tokens
    head_mlp: bool = False  # the published heads are linear
    rope_theta: float = 10_000
    absolute_positions: bool = False  # a learnt table, without which a model that was never pretrained learns slowly
    surface_parts: int = 24
    text_encoder: str = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"  # a hub id or a folder
    text_in_subfolders: bool = True  # text_encoder/ and tokenizer/, as in a diffusers repository
    prompt_length: int = 226
    adam_rate: float = 5e-5  # the peak learning rates that suit it
    muon_rate: float = 0  # for the blocks' matrices; zero leaves them to Adam

    def clip_length(self, count: int) -> int:
        """The 4k + 1 frames that a clip of `count` is filled up to."""
        if count > self.frames:
            raise Fisheye3RError(f"a clip has {count} frames, and this model takes at most {self.frames}: cut it up")
        count = max(count, min(self.fewest_frames, self.frames))
        return count + (1 - count) % FRAMES_PER_LATENT
