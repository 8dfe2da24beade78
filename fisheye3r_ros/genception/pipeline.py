"""The pass: encode a clip once, and then for each prompt run the transformer once, negate and decode."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from fisheye3r_ros.errors import Fisheye3RError, OutOfMemoryError
from fisheye3r_ros.genception import codecs, prompts, raymap
from fisheye3r_ros.genception.autoencoder import Autoencoder
from fisheye3r_ros.genception.card import Card
from fisheye3r_ros.genception.network import Network
from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.models.precision import autocast
from fisheye3r_ros.models.preprocess import as_rgb

TIMESTEPS = 1000  # Wan's


@dataclass
class Pipeline:
    network: Network
    autoencoder: Autoencoder
    prompts: prompts.Prompts
    dtype: torch.dtype = torch.float32  # of the transformer's products; the VAE always runs in float32
    source: str = ""
    steps: int = 1  # more need a model that was trained for them, see `lessons.Course`
    decoder: Callable[[Tensor], Tensor] | None = None  # in the place of the VAE's

    @property
    def card(self) -> Card:
        return self.network.card

    @property
    def device(self) -> torch.device:
        return self.network.wan.proj_out.weight.device

    def __call__(self, frames: Sequence[np.ndarray] | np.ndarray) -> Viewing:
        """Take in a clip of RGB uint8 frames of any size, or a single image. It is stretched to the model's size."""
        if isinstance(frames, np.ndarray) and frames.shape[2:] in ((), (3,)):
            frames = [frames]
        images = as_rgb(list(frames))
        self.card.clip_length(len(images))
        video = np.concatenate([self.fitted(image[None] / np.float32(255)) for image in images])
        return Viewing(self, self.encode(video[None]), len(images))

    def fitted(self, video: np.ndarray) -> np.ndarray:
        """(frames, height, width, 3) floats at the model's size, by the authors' filter."""
        if video.shape[1:3] == (size := (self.card.height, self.card.width)):
            return video
        planes = torch.from_numpy(np.ascontiguousarray(video)).movedim(-1, 1)
        return interpolate(planes, size, mode="bilinear", antialias=True).movedim(1, -1).numpy()

    def encode(self, videos: np.ndarray) -> Tensor:
        """The latents of (batch, frames, height, width, 3) in [0, 1], filled up with their last frames."""
        count = videos.shape[1]
        shown = np.arange(self.card.clip_length(count)).clip(max=count - 1)
        with self._running():
            return self.autoencoder.encode(torch.tensor(videos[:, shown], dtype=torch.float32, device=self.device))

    def decode(self, latents: Tensor) -> np.ndarray:
        with self._running():
            videos = (self.decoder or self.autoencoder.decode)(latents)
        if not videos.isfinite().all():
            raise Fisheye3RError(f"genception overflowed in {self.dtype}: check the weights, or use float32")
        return videos.clamp(0, 1).cpu().numpy()

    def predict(self, latents: Tensor, prompt: str) -> Tensor:
        """The latents of the answer. Several steps each go their share of the way to what the network then says."""
        text = self._text(prompt, len(latents))
        with self._running(), autocast(self.device, self.dtype):
            for step in range(self.steps):
                time = latents.new_full((len(latents),), self.card.timestep + TIMESTEPS * step / self.steps)
                latents = latents.lerp(self.network(latents, text, time).latents, 1 / (self.steps - step))
        return latents

    def read_tokens(self, latents: Tensor, prompt: str) -> dict[str, np.ndarray]:
        text = self._text(prompt, len(latents))
        with self._running(), autocast(self.device, self.dtype):
            return {name: x.cpu().numpy() for name, x in self.network(latents, text, sparse=True).sparse.items()}

    def _text(self, prompt: str, batch: int) -> Tensor:
        return self.prompts[prompt].to(self.device).expand(batch, -1, -1)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with torch.no_grad():
                yield
        except torch.OutOfMemoryError as error:
            raise OutOfMemoryError(
                f"genception ran out of memory on {self.device}: use shorter clips or smaller weights"
            ) from error


@dataclass(frozen=True, eq=False)
class Viewing:
    """A clip that the model has taken in. Each question costs a pass, and is answered at the model's size."""

    pipeline: Pipeline
    latents: Tensor
    frames: int

    def video(self, prompt: str) -> np.ndarray:
        """(frames, height, width, 3) in [0, 1]."""
        return self.pipeline.decode(self.pipeline.predict(self.latents, prompt))[0, : self.frames]

    def depth(self) -> np.ndarray:
        """Along the optical axis, in a unit of about the clip's median. The sky is at `codecs.FARTHEST`."""
        return codecs.decode_depth(self.video(prompts.DEPTH))

    def normals(self) -> np.ndarray:
        return codecs.decode_directions(self.video(prompts.NORMALS))

    def mask(self, phrase: str = prompts.FOREGROUND) -> np.ndarray:
        """Of the foreground, or of what the phrase refers to."""
        return codecs.decode_mask(self.video(phrase))

    def surface(self) -> np.ndarray:
        """Each pixel's body part, or 0, and its u and v there."""
        return codecs.decode_surface(self.video(prompts.SURFACE), self.pipeline.card.surface_parts)

    def poses(self, lens: Lens | None = None) -> np.ndarray:
        """(frames, 4, 4) camera to the first camera, in the unit of the depth."""
        video = self.video(prompts.RAYMAP)
        return raymap.decode_poses(video, lens.rays(*video.shape[1:3]) if lens else None)

    def keypoints(self, prompt: str = prompts.KEYPOINTS) -> dict[str, np.ndarray]:
        """(frames, joints, dimensions) of each sparse head."""
        return {name: x[0, : self.frames] for name, x in self.pipeline.read_tokens(self.latents, prompt).items()}
