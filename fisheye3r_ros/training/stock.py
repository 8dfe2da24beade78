"""Batches on disk, encoded up to layer L0. On a CPU, making a view costs as much as learning from it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import numpy as np
import torch

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.models.compact import frozen_encoder
from fisheye3r_ros.models.encoder import Encoder
from fisheye3r_ros.models.precision import autocast, choose_precision
from fisheye3r_ros.training.batches import Batch, Diet, photographs, stream
from fisheye3r_ros.training.raycast import compiled_on_cpu

logger = logging.getLogger(__name__)

DIET = Diet((1, 2, 3, 4, 6, 6, 12, 12, 12), (1, 1, 0.65, 0.65, 0.65, 0), scenes=1, views=12, batches=1, samples=1)
FIRST_DRAW = 4 * 10**9
WORTH_COMPILING = 30  # scenes


def _shelve(batch: Batch, encoder: Encoder, path: Path) -> None:
    """Store the batch with the stem's tokens in place of its images."""
    with autocast(batch.images.device, encoder.patch_embed.weight.dtype):
        tokens = encoder.stem(batch.images).tokens
    fields = batch._replace(images=tokens.half(), rays=batch.rays.half(), depth=batch.depth.half())
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save([field.cpu().clone() for field in fields], path.with_suffix(".partial"))
    path.with_suffix(".partial").replace(path)


def fill(folder: Path, scenes: int, panoramas: Sequence[np.ndarray], device: torch.device) -> None:
    """Go on until the folder holds so many scenes, each also mirrored, and photographs of a seventh as many views."""
    encoder, done = frozen_encoder(device, choose_precision("auto", device)), len(list(folder.glob("mirrored-*.pt")))
    rendered, real = stream(DIET, device, FIRST_DRAW + done), photographs(panoramas, DIET.views, done)
    with compiled_on_cpu() if scenes - done >= WORTH_COMPILING else nullcontext():
        for index in range(done, scenes):
            if index % 7 < 2:
                _shelve(Batch(*(field.to(device) for field in next(real))), encoder, folder / f"real-{index}.pt")
            for name in ("scene", "mirrored"):
                _shelve(next(rendered), encoder, folder / f"{name}-{index}.pt")
            if index % 50 == 0:
                logger.info("Scene %d of %d", index + 1, scenes)


def shuffled(folder: Path, device: torch.device, seed: int) -> Iterator[Batch]:
    """The stored batches, round after round."""
    for turn in count():
        if not (paths := sorted(folder.glob("*.pt"))):
            raise Fisheye3RError(f"{folder} holds no batches: run the command `stock` first")
        logger.info("Round %d, of %d batches", turn + 1, len(paths))
        for index in np.random.default_rng([seed, turn]).permutation(len(paths)):
            fields = torch.load(paths[index], device, weights_only=True)
            yield Batch(*(field.float() if field.is_floating_point() else field for field in fields))
